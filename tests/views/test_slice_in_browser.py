"""The report's slice in a real browser."""

import numpy as np
import pytest
from seeded import mlp

import unrectify as ur
from unrectify.support.budget import Budget

HOSTILE = "</script><img src=x onerror=document.title='owned'>"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder, builder = tmp_path_factory.mktemp("report"), ur.Builder(2)
    hidden = builder.relu(builder.input, HOSTILE)
    ur.save(builder.build(builder.series(hidden, mlp("mlp-2-8x2-3"))), folder / "net.onnx")
    net, x = ur.load(folder / "net.onnx"), np.random.default_rng(0).normal(size=(30, 2))
    return ur.write_report(
        net, folder / "report.html", x, net(x).argmax(1), seconds=Budget(steps=2000)
    ), folder / "report.html"


def test_hovering_shows_the_true_map(written, visit):
    report, path = written
    page = visit(path)
    page.locator("canvas").hover(position={"x": 450, "y": 150})
    where, top, _, _, *formulas = page.inner_text(".readout").splitlines()
    x = [float(part.split("=")[1]) for part in where.split(",")]
    piece = ur.piece_at(report.network, x)
    assert top == f"class {piece.value.argmax()}"
    for formula, row, offset in zip(formulas, piece.matrix, piece.offset, strict=True):
        terms = formula.split(" = ")[1].replace("− ", "+ -").split(" + ")
        np.testing.assert_allclose([float(t.split()[0]) for t in terms], [*row, offset], rtol=1e-3)


def test_zoom_pan_colour_and_stages_redraw(written, visit):
    page = visit(written[1])
    canvas, seen = page.locator("canvas"), []

    def look():
        page.mouse.move(0, 0)
        seen.append(canvas.evaluate("canvas => canvas.toDataURL()"))

    look()
    page.click("[data-zoom='2']")
    look()
    canvas.drag_to(
        canvas, source_position={"x": 300, "y": 300}, target_position={"x": 200, "y": 250}
    )
    look()
    page.select_option(".slice select", "slope")
    look()
    page.select_option(".slice select", "output")
    look()
    page.locator(".slice input").fill("1")
    look()
    assert len(set(seen)) == 6
    assert page.inner_text(".stage") == f"4 regions up to {HOSTILE}"
