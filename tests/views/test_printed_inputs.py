"""An input that is printed as evidence reads back exactly."""

import re

import numpy as np
import pytest

import unrectify as ur
from unrectify.support.budget import Budget
from unrectify.support.summary import Field, Status, Summary, Table
from unrectify.views.markup import templates
from unrectify.views.terminal import as_text, print_summary


def as_html(summary):
    return templates().get_template("notebook.html").render(summary=summary)


def listed_after(label, text):
    line = re.search(rf"{label}\s+([-+.\de, ]*\d)", re.sub("<[^>]*>|\x1b\\[[\\d;]*m", " ", text))
    return np.array(line[1].split(","), float)


@pytest.mark.parametrize("size", [1, 5, 784])
def test_every_digit_of_every_entry_is_shown(size, capsys, monkeypatch):
    random = np.random.default_rng(size)
    point = random.normal(size=size) * 10.0 ** random.integers(-30, 30, size)
    summary = Summary("Evidence")
    summary.add("share", "Share", 1 / 3)
    summary.add("point", "Point", point, Status.EXACT, every_digit=True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "30")
    print_summary(summary)
    for text in (capsys.readouterr().out, as_text(summary), as_html(summary)):
        assert listed_after("Point", text).tolist() == point.tolist()
        assert listed_after("Share", text) == 0.333333


def test_a_column_can_have_every_digit():
    table = Table("points", [Field("x", "At", every_digit=True)], [[0.1 + 0.2]])
    summary = Summary("Evidence", tables=[table])
    assert "0.30000000000000004" in as_text(summary) and "0.30000000000000004" in as_html(summary)


def test_the_lipschitz_witness_shows_its_gain():
    bracket = ur.lipschitz(ur.zoo.example1(), ur.Box([-3, -3], [3, 3]))
    pair = [listed_after(label, str(bracket)) for label in ("From the input", "To the input")]
    np.testing.assert_array_equal(pair, bracket.witness)


def test_a_long_witness_is_whole_in_json():
    builder = ur.Builder(40)
    summary = ur.lipschitz(
        builder.build(builder.relu(builder.input)), seconds=Budget(steps=100)
    ).summary()
    assert "too long" in as_text(summary) and np.shape(summary.to_json()["witness"]) == (2, 40)
