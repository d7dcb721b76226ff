"""An input that is printed as evidence reads back exactly."""

import re

import numpy as np
import pytest

from unrectify.support.summary import Field, Status, Summary, Table
from unrectify.views.markup import as_html
from unrectify.views.terminal import as_text, print_summary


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
