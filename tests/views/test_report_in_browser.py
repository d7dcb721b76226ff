"""The report's page in a real browser, and on paper. The slice has tests of its own."""

import math
import re

import numpy as np
import pypdfium2
import pytest

import unrectify as ur
from unrectify.graph.draft import Draft
from unrectify.graph.network import Port
from unrectify.support.budget import Budget
from unrectify.support.summary import Field, Status, Summary, Table
from unrectify.views.page.content import Measure, Report, Section, Statement
from unrectify.views.page.dag_layout import lay_out

HOSTILE = "</script><img src=x onerror=document.title='owned'>"
DEPTH = 40
ROWS = "[data-table=layers] tbody tr"
PHONE = {"viewport": {"width": 320, "height": 700}, "has_touch": True}
BROKEN_NUMBERS = r"""() => {
  const broken = [], range = document.createRange();
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    for (const match of walker.currentNode.data.matchAll(/-?\d[\d,]*\.?\d*(e[-+]\d+)?/g)) {
      range.setStart(walker.currentNode, match.index);
      range.setEnd(walker.currentNode, match.index + match[0].length);
      const lines = new Set([...range.getClientRects()].map((box) => box.top));
      if (lines.size > 1) broken.push(match[0]);
    }
  }
  return broken;
}"""


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A page with a long graph, a wide table, one huge value and an infinite one."""
    builder = ur.Builder(2)
    value = builder.relu(builder.input, HOSTILE)
    for number in range(DEPTH):
        layer = builder.dense(value, np.eye(2), name=f"/encoder/stage.{number}/projection/Gemm")
        value = builder.relu(layer, f"relu{number}")
    net = builder.build(value)
    bounds = {f"relu{number}": 1 + number / 7 for number in range(DEPTH - 2)}
    bounds |= {f"relu{DEPTH - 2}": 1e30, f"relu{DEPTH - 1}": math.inf}
    measures = [
        Measure("Bound", Status.PROVEN, bounds),
        Measure("Dead", Status.EXACT, {"relu0": 7}),
    ]
    small = np.geomspace(1.2345678e-9, 9.87654321e-5, 8)
    wide = Table("wide", [Field(str(i), f"Heading{i}") for i in range(9)], [["a" * 90, *small]])
    numbers = Summary("Numbers", tables=[wide], notes=[" and ".join(map(str, small))])
    numbers.add("input", "An input with a long description", small, Status.EXACT, every_digit=True)
    sections = [
        Section("network", "Network", summary=ur.inspect(net).summary()),
        Section("numbers", "Numbers", summary=numbers),
    ]
    findings = [Statement(f"{HOSTILE} is 1.25e-07.", Status.EXACT, "network")]
    path = tmp_path_factory.mktemp("deep") / "deep.html"
    path.write_text(Report(HOSTILE, net, findings, sections, measures).to_html(), encoding="utf-8")
    return path


def box_of(page, name):
    return page.locator(".box").filter(has=page.locator(f"title:text-is('{name}')"))


def is_in_view(page, locator):
    box = locator.bounding_box()
    probe = "([x, y, element]) => element.contains(document.elementFromPoint(x, y))"
    return page.evaluate(probe, [box["x"] + 9, box["y"] + 9, locator.element_handle()])


def test_names_stay_text_and_the_marks_have_a_key(deep, visit):
    page = visit(deep)
    assert page.title() == HOSTILE == page.locator(ROWS).nth(1).locator("td").first.inner_text()
    assert HOSTILE in page.inner_text(".verdict") and not page.locator("img").count()
    assert page.locator(".key .mark").all_inner_texts() == list(Status)


def test_boxes_show_their_values_in_colours_that_differ(deep, visit):
    page = visit(deep)
    fills = page.eval_on_selector_all(".shaded rect", "all => all.map(rect => rect.style.fill)")
    assert len(set(fills)) == len(fills) == DEPTH
    values = [box_of(page, f"relu{n}").locator(".value").text_content() for n in (2, DEPTH - 1)]
    assert values == ["1.286", "∞"] and "∞: no bound" in page.inner_text(".scale:visible")


@pytest.mark.parametrize("options", [{}, PHONE])
def test_a_box_leads_to_the_row_that_it_is_named_after_and_back(deep, visit, options):
    page = visit(deep, **options)
    box, row = box_of(page, "relu30"), page.locator(ROWS).nth(2 * 30 + 3)
    box.tap() if options else box.click()
    assert row.locator("td").first.inner_text() == "relu30" and is_in_view(page, row)
    assert page.locator("tr.chosen").count() == 2
    page.locator(ROWS).nth(4).locator("td").first.click()
    assert page.locator(".box.chosen title").text_content() == "relu1"
    assert is_in_view(page, page.locator(".box.chosen"))


def test_the_columns_of_a_table_share_one_box():
    draft = Draft((13,))
    columns = [draft.gather(draft.input, np.array([column])) for column in range(12, -1, -1)]
    net = draft.finish([draft.concat(columns)], [Port("x", (1, 13))])
    layout = lay_out(net)
    assert len(net.nodes) == 15 and [len(box.nodes) for box in layout.boxes] == [1, 13, 1]
    assert len({edge for strip in layout.strips for edge in strip.edges}) == 2


def test_the_keyboard_reaches_boxes_and_rows(deep, visit):
    page = visit(deep)
    page.focus("#measure")
    for key in ("Tab", "ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("tr:focus td") == "relu0"
    for key in ("End", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    assert page.locator(".box:focus title").text_content() == f"relu{DEPTH - 1}"
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    assert page.locator("tr:focus").count() == 1


def test_after_back_the_control_and_the_graph_agree(deep, browser):
    page = browser.new_page()
    page.goto(deep.as_uri())
    page.select_option("#measure", label="Dead")
    assert page.locator(".shaded").count() == 1
    page.goto("about:blank")
    page.go_back()
    chosen = page.locator("#measure option:checked").inner_text()
    assert page.inner_text(".scale:visible").startswith(chosen)
    assert page.locator(".shaded").count() == {"Bound": DEPTH, "Dead": 1}[chosen]


def test_on_a_dark_phone_nothing_overflows_and_no_number_breaks(deep, visit):
    page = visit(deep, color_scheme="dark", **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 23, 27)"
    assert page.evaluate(BROKEN_NUMBERS) == []


def test_paper_has_everything_but_the_controls(deep, visit):
    pages = list(pypdfium2.PdfDocument(visit(deep, color_scheme="dark").pdf(format="A4")))
    text = " ".join(page.get_textpage().get_text_bounded() for page in pages)
    for number in range(DEPTH):  # In the graph, in its own row, and in the row that reads it.
        assert len(re.findall(rf"relu{number}\b", text)) == 2 + (number < DEPTH - 1)
    assert "Heading8" in text and "9.87654e-05" in text and "Colour by" not in text
    pixels = pages[0].render().to_numpy()[..., :3]
    assert (pixels == (0xFD, 0xB5, 0xC4)).all(-1).any()  # The legend's colour for ∞, as BGR.
    assert np.median(pixels) == 255


@pytest.mark.parametrize(("limit", "holds"), [(4, True), (2.5, False)])
def test_a_property_leads_the_page_and_every_plot_is_explained(tmp_path, visit, limit, holds):
    builder = ur.Builder(4)
    net = builder.build(builder.dense(builder.relu(builder.input), [[1.0, 1, 1, -1]]))
    net = net.with_names(["speed", "load", HOSTILE, "$a_$"], ["risk"])
    prop = ur.Property.bounds(net, ur.Box([-1] * 4, [1] * 4), upper=limit)
    ur.write_report(net, tmp_path / "r.html", prop=prop, seconds=Budget(steps=2000))
    page = visit(tmp_path / "r.html")
    first, picture = page.inner_text(".verdict li"), page.locator("#highlight svg").text_content()
    assert first.startswith("The property holds" if holds else "The property is violated")
    assert "risk" in picture and ("counterexample" in picture) != holds
    if not holds:
        values = re.search(
            r"speed = (\S+), load = (\S+), .* = (\S+), .* = (\S+),.* = (\S+)\.", first
        )
        *point, risk = map(float, values.groups())
        assert net(point)[0] == pytest.approx(risk, abs=2e-3) and risk > limit
        assert HOSTILE[:9] in picture and "$a_$" in picture
    assert "On the property's box, risk stays between -1" in page.inner_text(".verdict")
    assert page.locator("figure").count() == page.locator("figure:has(figcaption)").count() >= 2
    assert page.locator(".plot").count() == page.locator(".plot:has([id^=legend])").count()
    assert page.title() != "owned"
