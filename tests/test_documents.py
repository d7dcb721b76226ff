"""The code in the README, the docs and the examples runs."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import unrectify as ur

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/tutorial.md", "docs/shapes.md", "docs/pictures.md", "docs/training.md"],
)
def test_python_blocks(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    exec("\n".join(blocks), {})
    assert list(tmp_path.glob("*.png"))


def test_the_example_of_a_property(capsys):
    page = (ROOT / "docs" / "properties.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    assert re.search("Holds on its box +yes", capsys.readouterr().out)


def test_the_example_of_names(capsys):
    page = (ROOT / "docs" / "names.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    assert re.search(r"price +0\.5 .*Holds on its box +yes", capsys.readouterr().out, re.DOTALL)


def test_the_analysis_in_the_architecture_is_short_and_right():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(code.splitlines()) < 40
    exec(code, names := {})

    builder = ur.Builder((1, 8, 8))
    features = builder.relu(builder.conv(builder.input, np.ones((1, 1, 3, 3)), padding=1))
    pooled = builder.max_pool(builder.add(builder.input, features), (2, 2))
    field = names["receptive_field"](builder.build(pooled), 1)
    assert field.inputs == np.arange(64).reshape(8, 8)[:3, 1:5].ravel().tolist()
    assert re.search(r"at most +12 +proven bound", str(field))
    with pytest.raises(ur.ModelError, match="no rule for 'multiply'"):
        names["receptive_field"](builder.build(builder.multiply(pooled, pooled)), 0)


def test_the_files_that_the_docs_name_exist():
    files = [
        path.as_posix()
        for top in ("src", "tests", "examples", "benchmarks")
        for path in ROOT.glob(f"{top}/**/*")
    ]
    for page in ("architecture.md", "sources.md"):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        for name in re.findall(r"`([\w/]+\.py|[\w/]+(?=/`))", text):
            assert any(f"/{name}/" in f"{file}/" for file in files), f"{page}: {name}"


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_examples_draw_the_pictures_of_the_docs(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    np.savez(
        "digits.npz",
        images=random.integers(256, size=(64, 28, 28), dtype=np.uint8),
        labels=np.arange(64) % 10,
    )
    monkeypatch.setattr(sys, "argv", [script.name, "digits.npz"])
    runpy.run_path(str(script))
    (picture,) = tmp_path.glob("*.png")
    assert (ROOT / "docs" / "images" / picture.name).is_file()


def test_every_public_name_imports_and_is_documented():
    manual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for module in (ur, ur.zoo):
        assert [
            name for name in module.__all__ if not (getattr(module, name) and name in manual)
        ] == []


def test_links_to_headings_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([\w./]*)#([^)]+)", page.read_text(encoding="utf-8")):
            text = (page.parent / (file or page.name)).read_text(encoding="utf-8")
            headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", words).replace(" ", "-") for words in headings]
            assert anchor in anchors, f"{page.name}: {file}#{anchor}"


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
