"""Refusals name a size of domain that fits, and ``fit_domain`` finds one."""

import re

import numpy as np
import pytest
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify.cli.app import run
from unrectify.regions import partitioning
from unrectify.support.budget import Budget, BudgetSpentError
from unrectify.support.spelling import as_command


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("mlp-2-64x4-1", {"max_regions": 1000}),
        ("mlp-2-32x3-1", {"max_regions": 3000}),
        ("mlp-4-16x3-1", {"max_memory": 1e6}),
    ],
)
def test_a_refusal_names_a_size_that_fits(name, limit):
    net = mlp(name)
    with pytest.raises(ur.LimitError, match=next(iter(limit))) as refusal:
        ur.partition(net, cube(net.input_size), **limit)
    assert len(ur.partition(net, cube(net.input_size).scaled(refusal.value.scale), **limit)) > 200


@pytest.mark.slow
def test_a_hopeless_box_is_refused_before_any_region_is_kept():
    reports = []
    with pytest.raises(ur.LimitError, match="estimated"):
        ur.partition(mlp("mlp-6-128x4-1"), cube(6), progress=reports.append)
    assert not reports


def test_parallel_boundaries_are_not_mistaken_for_many_regions():
    net = chain([(np.ones((900, 3)), np.linspace(-2.9, 2.9, 900)), (np.ones((1, 900)), [0])])
    assert len(ur.partition(net, cube(3), max_regions=5000)) == 901


def test_fit_domain_meets_a_budget():
    net = mlp("mlp-2-64x4-1")
    assert 1500 < ur.count_regions(net, ur.fit_domain(net, cube(2), 5000)) <= 5000


def test_a_budget_of_steps_ends_the_search():
    net, budget, reports = mlp("mlp-2-64x4-1"), Budget(steps=1000), []
    assert ur.count_regions(net, cube(2), seconds=budget) == 30_108
    with pytest.raises(BudgetSpentError):
        fewer = Budget(steps=budget.counter.steps - 1)
        ur.count_regions(net, cube(2), seconds=fewer, progress=reports.append)
    assert max(reports, default=0) < 30_108


def test_a_refusal_speaks_to_python_or_to_the_command():
    def message():
        with pytest.raises(ur.LimitError) as refusal:
            ur.partition(mlp("mlp-2-16x2-1"), cube(2), max_regions=50)
        return str(refusal.value)

    python = message()
    with as_command():
        command = message()
    assert "max_regions=" in python and "domain.scaled(" in python and "--" not in python
    assert "--max-regions" in command and "--zoom" in command and "domain.scaled" not in command


def test_a_fit_too_large_to_count_beforehand():
    net, limit = mlp("mlp-3-64x3-1"), 400_000
    assert limit / 4 < ur.count_regions(net, ur.fit_domain(net, cube(3), limit)) <= limit


def test_a_fit_where_the_regions_crowd_at_the_centre():
    net = mlp("mlp-2-64x4-1")
    assert 1500 < ur.count_regions(net, ur.fit_domain(net, cube(2, 1e5), 5000)) <= 5000


def test_regions_that_meet_at_the_centre_fit_no_size():
    angles = np.linspace(0, 3, 40)
    fan = np.column_stack([np.cos(angles), np.sin(angles)])
    with pytest.raises(ur.DomainError, match="meet at the domain's centre"):
        ur.fit_domain(chain([(fan, np.zeros(40)), (np.ones((1, 40)), [0])]), cube(2), 50)


def test_a_search_that_has_proved_long_is_estimated(monkeypatch):
    monkeypatch.setattr(partitioning.Sizer, "rough_count", lambda *_: 50_000)
    monkeypatch.setattr(partitioning, "_LONG_SEARCH", 5000)
    reports = []
    with pytest.raises(ur.LimitError, match="estimated"):
        ur.count_regions(
            mlp("mlp-3-64x3-1"), cube(3), 1, max_regions=200_000, progress=reports.append
        )
    assert 0 < max(reports) < 5000


@pytest.mark.slow
@pytest.mark.parametrize("find", [ur.partition, ur.count_regions])
def test_a_search_out_of_time_is_told_a_size_that_finishes(find):
    net = mlp("mlp-3-64x3-1")
    with pytest.raises(BudgetSpentError) as refusal:
        find(net, cube(3), 1, seconds=Budget(steps=18))
    scale, message = refusal.value.scale, str(refusal.value)
    assert f"domain.scaled({scale:g})" in message and "seconds" not in message
    assert ur.count_regions(net, cube(3).scaled(scale), 1, seconds=Budget(steps=18)) > 500


def test_the_zoom_that_a_refusal_names_replaces_the_given_one(tmp_path, capsys):
    ur.save(mlp("mlp-2-64x4-1"), tmp_path / "net.onnx")
    line = ["regions", str(tmp_path / "net.onnx"), "--count", "--max-regions", "500"]
    line += ["--lower=-1", "--upper=1", "--zoom"]
    assert run([*line, "0.3"]) == 2
    (zoom,) = re.findall(r"--zoom ([\d.]+\d)", capsys.readouterr().err)
    assert run([*line, zoom]) == 0
