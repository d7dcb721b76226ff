"""The report's slice in a real browser."""

import itertools
import re

import numpy as np
import pytest
from matplotlib.colors import rgb_to_hsv
from seeded import chain, mlp
from slice_reports import slice_report

import unrectify as ur

HOSTILE = "</script><img src=x onerror=a()>"
BOX = ur.Box([0.1, -1.0], [2.0, 1.4])
PHONE = {"viewport": {"width": 340, "height": 640}, "has_touch": True, "is_mobile": True}
NUMBER = r"-?\d[\d.]*(?:e[-+]\d+)?"


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    """A classifier on a box of 1.9 × 2.4, with markup in every kind of name."""
    path, builder = tmp_path_factory.mktemp("slice") / "exact.html", ur.Builder(2)
    hidden = builder.dense(builder.input, np.array([[1, 0.3], [-0.2, 1]]), np.array([-1, 0.2]))
    net = builder.build(builder.series(builder.relu(hidden, HOSTILE), mlp("mlp-2-8x2-3")))
    net = net.with_decision("largest", [HOSTILE, "b", "c"])
    net = net.with_names([HOSTILE, "width"], ["<b>p</b>", "q", "r"])
    slice_report(net, path, [[1.5, 1.0], [0.5, -0.5]], ["b", "c"], domain=BOX)
    return net, path


@pytest.fixture(scope="module")
def with_inset(tmp_path_factory):
    path, net = tmp_path_factory.mktemp("slice") / "inset.html", mlp("mlp-2-32x2-3")
    plane = ur.Slice([0, 0], [2, 0], [0, 2])
    _, section = slice_report(net, path, domain=plane, most_regions=400)
    return net, path, plane, section.summary.to_json()["inset_scale"]


def settle(page):
    """A change is drawn in the next frame."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def place(figure, across, down):
    """The page's coordinates of a spot, given as shares of the picture."""
    figure.locator(".slice-plot").scroll_into_view_if_needed()
    box = figure.locator(".slice-plot").bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def point_at(figure, across, down):
    figure.page.mouse.move(*place(figure, across, down))
    return readout(figure)


def readout(figure):
    return figure.locator(".readout").inner_text().replace("\xa0", " ").splitlines()


def coordinates(lines):
    return np.array(re.findall(f"= ({NUMBER})", lines[0]), float)


def ticks(figure, side):
    """Each tick's value, and its place as a share of the picture."""
    settle(figure.page)
    read = (
        "all => all.map(tick => [tick.textContent, parseFloat(tick.style.left || tick.style.top)])"
    )
    return np.array(figure.locator(f".ticks-{side} .tick").evaluate_all(read), float) / [1, 100]


def shown_range(figure, side="below"):
    """The values at the two ends of an axis, as its ticks tell them."""
    values, places = ticks(figure, side).T
    return np.polyval(np.polyfit(places, values, 1), [0, 1])


def pixels(figure, step=1):
    """Every so many rows and columns of the canvas, as RGBA."""
    settle(figure.page)
    read = """(canvas, step) => {
        const { width, height } = canvas;
        const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
        const every = (count) => [...Array(count).keys()].filter((i) => i % step === 0);
        const pixel = (at) => data.subarray(4 * at, 4 * at + 4);
        const row = (y) => every(width).map((x) => pixel(y * width + x));
        return every(height).map((y) => row(y).join(" ")).join(";");
    }"""
    rows = figure.locator("canvas").evaluate(read, step).replace(",", " ").split(";")
    return np.array([row.split() for row in rows], int).reshape(len(rows), -1, 4)


def legend_colours(figure, kind):
    read = "all => all.map(symbol => getComputedStyle(symbol).backgroundColor)"
    colours = figure.locator(f".{kind}-key .symbol").evaluate_all(read)
    texts = figure.locator(f".{kind}-key").all_inner_texts()
    return {text.rsplit(":", 1)[0]: re.findall(r"\d+", rgb) for text, rgb in zip(texts, colours)}


def test_axes_and_readout_are_true_and_names_stay_text(exact, visit):
    net, path = exact
    page = visit(path)
    figure = page.locator(".slice")
    box = figure.locator("canvas").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(1.9 / 2.4, rel=0.01)
    np.testing.assert_allclose(shown_range(figure), [0.1, 2], atol=1e-4)
    np.testing.assert_allclose(shown_range(figure, "beside"), [1.4, -1], atol=1e-4)
    assert figure.locator(".axis-below").inner_text() == HOSTILE
    assert figure.locator(".axis-beside").inner_text() == "width"

    where, top, _, _, *formulas = lines = point_at(figure, 0.9, 0.3)
    np.testing.assert_allclose(x := coordinates(lines), [1.81, 0.68], atol=0.01)
    piece = ur.piece_at(net, x)
    assert where.startswith(HOSTILE) and top == f"class {net.decision.names[piece.value.argmax()]}"
    assert formulas[0].startswith("<b>p</b> = ")
    for formula, *true in zip(formulas, piece.value, piece.offset, piece.matrix, strict=True):
        value, *terms = map(float, re.findall(NUMBER, formula.replace("− ", "-")))
        assert value == pytest.approx(true[0], abs=0.005)
        np.testing.assert_allclose(terms, [true[1], *true[2]], rtol=1e-3)
    assert "near sample 0, true class b" in point_at(figure, 1.4 / 1.9, 0.4 / 2.4)
    assert not page.locator(".slice img, .slice b").count()


def test_an_earlier_node_reports_its_own_region(exact, visit):
    figure = visit(exact[1]).locator(".slice")
    # The first two lie in one region of the first node.
    spots = (0.95, 0.05), (0.7, 0.5), (0.05, 0.95)
    final = [point_at(figure, *spot)[2] for spot in spots]
    before = pixels(figure, 4)
    figure.locator("[name=stage]").fill("1")
    assert (
        figure.locator(".stage")
        .inner_text()
        .startswith(f"4 regions in this picture up to the node {HOSTILE}.")
    )
    assert HOSTILE in readout(figure)[2]  # It changes without a move of the pointer.
    earlier = [point_at(figure, *spot)[2] for spot in spots]
    assert len(set(final)) == 3 and earlier[0] == earlier[1] != earlier[2]
    assert all(int(line.split()[1]) < 4 for line in earlier)
    assert (pixels(figure, 4) != before).any()


def test_the_keyboard_moves_a_cursor_pans_and_zooms(exact, visit):
    page = visit(exact[1])
    figure = page.locator(".slice")
    figure.locator("[name=whole]").focus()
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.role") == "application"
    assert figure.locator(".readout").get_attribute("aria-live") == "polite"
    assert "% of the area" in figure.get_by_role("img").get_attribute("aria-label")
    scrolled = page.evaluate("scrollY")
    for key in ("ArrowRight", "Shift+ArrowDown"):
        page.keyboard.press(key)
    np.testing.assert_allclose(coordinates(readout(figure)), [1.088, -0.28], atol=1e-3)
    for key in "++":
        page.keyboard.press(key)
    assert np.ptp(shown_range(figure)) == pytest.approx(1.9 / 4, rel=1e-3)
    for _ in range(12):
        page.keyboard.press("Shift+ArrowRight")
    assert shown_range(figure)[1] == pytest.approx(2, abs=1e-3) == coordinates(readout(figure))[0]
    assert figure.locator(".slice-cursor").get_attribute("hidden") is None
    page.keyboard.press("0")
    np.testing.assert_allclose(shown_range(figure), [0.1, 2], atol=1e-4)
    assert page.evaluate("scrollY") == scrolled
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.role") != "application"


def test_the_wheel_scrolls_the_page_unless_ctrl_is_held(exact, visit):
    page = visit(exact[1], viewport={"width": 900, "height": 500})
    figure = page.locator(".slice")
    under_the_mouse = coordinates(point_at(figure, 0.7, 0.4))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    low, high = shown_range(figure)
    assert high - low < 1.5 and low + 0.7 * (high - low) == pytest.approx(
        under_the_mouse[0], abs=0.01
    )
    page.mouse.down()
    page.mouse.move(*place(figure, 0.8, 0.4), steps=3)
    page.mouse.up()
    dragged = shown_range(figure)
    np.testing.assert_allclose(dragged, np.array([low, high]) - (high - low) / 10, atol=0.01)
    scrolled = page.evaluate("scrollY")
    page.mouse.wheel(0, 60)
    page.wait_for_function("before => scrollY > before", arg=scrolled)
    np.testing.assert_array_equal(shown_range(figure), dragged)


def test_a_tap_reads_a_pinch_zooms_and_a_swipe_scrolls(exact, visit):
    page = visit(exact[1], device_scale_factor=2, **PHONE)
    figure, session = page.locator(".slice"), page.context.new_cdp_session(page)

    def gesture(starts, ends):
        starts, ends = (
            np.array([place(figure, *spot) for spot in spots]) for spots in (starts, ends)
        )
        for share in np.linspace(0, 1, 5):
            fingers = [{"x": x, "y": y} for x, y in starts + share * (ends - starts)]
            event = {"type": "touchMove" if share else "touchStart", "touchPoints": fingers}
            session.send("Input.dispatchTouchEvent", event)
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    page.touchscreen.tap(*place(figure, 0.25, 0.5))
    np.testing.assert_allclose(coordinates(readout(figure)), [0.575, 0.2], atol=0.02)
    gesture([(0.4, 0.5), (0.6, 0.5)], [(0.1, 0.5), (0.9, 0.5)])
    np.testing.assert_allclose(zoomed := shown_range(figure), [0.8125, 1.2875], atol=0.02)
    assert page.evaluate("visualViewport.scale") == 1
    is_sharp = "canvas => canvas.width === 2 * canvas.clientWidth"
    page.wait_for_function(is_sharp, arg=figure.locator("canvas").element_handle())
    scrolled = page.evaluate("scrollY")
    gesture([(0.5, 0.8)], [(0.5, 0.2)])
    page.wait_for_function("before => scrollY > before", arg=scrolled)
    np.testing.assert_array_equal(shown_range(figure), zoomed)


def test_a_phone_gets_every_pixel_and_whole_numbers(exact, visit):
    page = visit(exact[1], device_scale_factor=3, **PHONE)
    figure = page.locator(".slice")
    page.touchscreen.tap(*place(figure, 0.9, 0.3))
    for _ in range(10):  # Labels grow long.
        figure.locator("[name=zoom-in]").dispatch_event("click")
    assert len(ticks(figure, "below")) > 1 < len(ticks(figure, "beside"))
    assert figure.evaluate("figure => figure.scrollWidth <= figure.clientWidth")
    assert figure.locator("canvas").evaluate("canvas => canvas.width / canvas.clientWidth") == 3
    lines_of_numbers = """figure => {
        const texts = document.createTreeWalker(figure, NodeFilter.SHOW_TEXT), counts = [];
        while (texts.nextNode()) {
            if (texts.currentNode.parentElement.closest("script, select")) continue;
            for (const found of texts.currentNode.data.matchAll(/NUMBER/g)) {
                const range = new Range();
                range.setStart(texts.currentNode, found.index);
                range.setEnd(texts.currentNode, found.index + found[0].length);
                counts.push(range.getClientRects().length);
            }
        }
        return counts;
    }"""
    counts = figure.evaluate(lines_of_numbers.replace("NUMBER", NUMBER))
    assert len(counts) > 20 and max(counts) == 1
    boxes = [tick.bounding_box() for tick in figure.locator(".ticks-below .tick").all()]
    assert all(a["x"] + a["width"] < b["x"] for a, b in itertools.pairwise(boxes))


def test_after_back_the_controls_name_what_is_drawn(exact, visit):
    page = visit(exact[1])
    figure = page.locator(".slice")

    def state():
        controls = [figure.locator(f"[name={name}]").input_value() for name in ("colour", "stage")]
        return *controls, figure.locator("[name=edges]").is_checked()

    drawn = {state(): pixels(figure, 16)}
    figure.locator("[name=colour]").select_option("slope")
    figure.locator("[name=stage]").fill("1")
    figure.locator("[name=edges]").uncheck()
    drawn[state()] = pixels(figure, 16)
    assert not np.array_equal(*drawn.values()) and figure.locator(".scale-key").is_visible()
    page.goto("about:blank")
    for come_back in (page.go_back, page.reload):
        come_back()
        np.testing.assert_array_equal(pixels(figure, 16), drawn[state()])
        assert figure.locator(".scale-key").is_visible() == (state()[0] == "slope")


def test_paper_gets_the_whole_picture_and_no_controls(exact, visit):
    page = visit(exact[1])
    figure = page.locator(".slice")
    whole = figure.locator(".ticks-below").inner_text()
    figure.locator("[name=zoom-in]").click()
    zoomed = shown_range(figure)
    record = "window.printed = document.querySelector('.ticks-below').innerText"
    page.evaluate(f"addEventListener('beforeprint', () => {{ {record} }})")
    page.pdf()
    assert page.evaluate("printed") == whole
    np.testing.assert_allclose(shown_range(figure), zoomed, atol=1e-4)
    page.emulate_media(media="print")
    assert not figure.locator("button:visible, select:visible, input:visible").count()
    for part in ("canvas", ".tick", ".axis-beside", ".class-key .symbol", "figcaption"):
        assert figure.locator(part).first.is_visible()
    adjusted = "symbol => getComputedStyle(symbol).printColorAdjust"
    assert figure.locator(".class-key .symbol").first.evaluate(adjusted) == "exact"


def test_a_sampled_plane_is_sharp_and_its_frame_leads_to_the_inset(with_inset, visit):
    net, path, plane, scale = with_inset
    page = visit(path)
    whole, inset = page.locator("#slice-whole"), page.locator("#slice-inset")
    image, size = pixels(whole, 5), whole.locator("canvas").evaluate("canvas => canvas.width")
    places = (2 * np.arange(0, size, 5) + 1) / size - 1
    grid = np.stack(np.meshgrid(places, -places), -1)
    classes = net(plane.points(grid.reshape(-1, 2))).argmax(1).reshape(grid.shape[:2])
    legend = legend_colours(whole, "class")
    present, classes = np.unique(classes, return_inverse=True)
    expected = np.array([legend[f"class {number}"] for number in present], int)
    is_plain = (
        (image[..., None, :3] == expected).all(-1).any(-1)
    )  # The rest is the boundary's line.
    assert is_plain.mean() > 0.95 and (image[..., :3] == expected[classes])[is_plain].all()

    lines = point_at(whole, 0.9, 0.2)
    piece = ur.piece_at(net, plane.points(coordinates(lines)))
    slope, *values = (float(line.split("≈")[1]) for line in lines if "≈" in line)
    np.testing.assert_allclose(values, piece.value, atol=0.02)
    assert slope == pytest.approx(np.linalg.norm(piece.matrix, 2), rel=0.15)

    page.mouse.click(*place(whole, 0.5 + scale / 2, 0.5))
    assert page.evaluate("document.activeElement.id") == "slice-inset"
    np.testing.assert_allclose(shown_range(inset), [-scale, scale], rtol=1e-3)
    lines = point_at(inset, 0.8, 0.3)
    np.testing.assert_allclose(st := coordinates(lines), [0.6 * scale, 0.4 * scale], rtol=0.02)
    piece = ur.piece_at(net, plane.points(st))
    _, _, *terms = map(float, re.findall(NUMBER, lines[-1].replace("− ", "-")))
    np.testing.assert_allclose(terms, [piece.offset[2], *2 * piece.matrix[2]], rtol=1e-3)


@pytest.mark.slow
def test_many_edges_keep_the_colour(tmp_path, visit):
    net = mlp("mlp-2-64x3-1").with_decision(1e3)
    _, section = slice_report(net, tmp_path / "r.html", domain=ur.Box([-0.4] * 2, [0.4] * 2))
    assert section.summary.to_json()["regions"] > 8000
    figure = visit(tmp_path / "r.html", viewport={"width": 400, "height": 600}).locator(".slice")
    figure.locator("[name=colour]").select_option("class")
    (colour,) = legend_colours(figure, "class").values()
    image = pixels(figure, 4)[..., :3].reshape(-1, 3) / 255
    hue, saturation, value = rgb_to_hsv(np.array(colour, int) / 255)
    seen = rgb_to_hsv(image.mean(0))
    assert image.std(0).max() > 0.02  # The edges show.
    assert abs(seen[0] - hue) < 0.02 and seen[1] >= saturation and seen[2] > 0.9 * value


def test_a_slight_change_in_a_tiny_output_shows(tmp_path, visit):
    net = chain([(np.array([[1e-69, 0]]), np.array([1e-60]))])
    slice_report(net, tmp_path / "r.html")
    figure = visit(tmp_path / "r.html").locator(".slice")
    assert point_at(figure, 0.5, 0.5)[-1] == "y0 = 1e-60 = 1e-60 + 1e-69 × x0 + 0 × x1"
    row = pixels(figure, 32)[1]
    assert len(np.unique(row, axis=0)) == len(row)


def test_oblique_axes_keep_their_angle(tmp_path, visit):
    plane = ur.Slice([0, 0], [3, 0], [1.5, 2])
    slice_report(mlp("mlp-2-8x1-3"), tmp_path / "r.html", domain=plane)
    figure = visit(tmp_path / "r.html").locator(".slice")
    box = figure.locator("canvas").bounding_box()
    assert box["width"] / box["height"] == pytest.approx(9 / 4, rel=0.01)
    assert "53.1°" in figure.locator("figcaption").inner_text()
    lines = point_at(figure, 0.7, 0.25)
    np.testing.assert_allclose(plane.points(coordinates(lines)), [1.8, 1], atol=0.03)
    np.testing.assert_allclose(coordinates(lines[1:]), [1.8, 1], atol=0.03)
    assert point_at(figure, 0.05, 0.1)[1] == "outside the domain"


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_line_is_drawn_as_a_graph(tmp_path, visit, activation):
    builder = ur.Builder(1)
    bent = (
        builder.relu(builder.input)
        if activation == "relu"
        else builder.transform(builder.input, "tanh")
    )
    net = builder.build(builder.series(bent, mlp("mlp-1-4x1-1")))
    slice_report(net, tmp_path / "r.html", domain=ur.Box([-2], [3]))
    figure = visit(tmp_path / "r.html").locator(".slice")
    assert "class" not in figure.inner_text() + figure.locator("select").inner_text()
    image, (top, bottom) = pixels(figure, 2), shown_range(figure, "beside")
    columns = np.arange(10, image.shape[1], 25)
    rows = image[:, columns, :3].sum(-1).argmin(0)
    true = net(-2 + 5 * columns[:, None] / image.shape[1])[:, 0]
    np.testing.assert_allclose((top - true) / (top - bottom), rows / len(image), atol=0.02)


def test_images_and_the_counterexample_are_pinned_where_they_lie(tmp_path, visit):
    net, images = mlp("mlp-64-6x1-3"), np.random.default_rng(0).random((3, 8, 8))
    plane = ur.Slice.through(*images)
    prop = ur.Property.requires(net, plane, "y0 > 100")
    slice_report(net, tmp_path / "r.html", images, [2, 0, 1], domain=plane, prop=prop)
    figure = visit(tmp_path / "r.html").locator(".slice")
    pins, box = figure.locator(".labelled"), figure.locator("canvas").bounding_box()
    texts = [" ".join(text.split()) for text in pins.locator(".tag").all_inner_texts()]
    assert texts == ["sample 0 class 2", "sample 1 class 0", "sample 2 class 1", "counterexample"]
    assert (
        pins.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)") == [8] * 3
    )
    for pin, (s, t) in zip(pins.all(), plane.coordinates(images.reshape(3, -1))):
        x, y = pin.evaluate("pin => [pin.offsetLeft, pin.offsetTop]")
        np.testing.assert_allclose(
            [2 * x / box["width"] - 1, 1 - 2 * y / box["height"]], [s, t], atol=0.01
        )
