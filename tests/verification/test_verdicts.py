"""Verdicts against the rational oracle, closed forms and onnxruntime."""

import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import onnxruntime
import pytest
from exact_oracle import build, exact_regions, nudged, random_dag
from onnx.helper import make_node
from onnx_models import model_of
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify.search.driver import Expansion
from unrectify.support.budget import Budget
from unrectify.support.errors import LimitError
from unrectify.verification import searching


def verify(net, prop, steps=10**6, **options):
    return ur.verify(net, prop, seconds=Budget(steps=steps), **{"workers": 1} | options)


def unsafe(domain, *row, **options):
    return ur.Property(domain, ur.Clause(*row, **options))


def relus(count, activation=None):
    builder = ur.Builder(count)
    hidden = builder.relu(builder.input)
    return builder.build(builder.transform(hidden, activation) if activation else hidden)


def around(value):
    near = float(value)
    return near - 1e-6, np.nextafter(near, -np.inf), near, np.nextafter(near, np.inf), near + 1e-6


@pytest.mark.parametrize("gap", [0.0, 1e-16, 1e-14, 1e-12, 1e-9])
@pytest.mark.parametrize(("dimension", "seed"), [(1, 0), (1, 1), (2, 2), (2, 3), (2, 4), (3, 5)])
def test_a_verdict_turns_exactly_at_the_largest_output(dimension, seed, gap):
    steps = nudged(random_dag(seed, dimension, 2 + (dimension < 3)), seed, gap)
    net, exact = build(steps, dimension), exact_regions(steps, dimension)
    top = max((vertices @ forms[0, :-1]).max() + forms[0, -1] for vertices, forms in exact)
    for level, strict in itertools.product(around(top), (False, True)):
        verdict = verify(net, unsafe(cube(dimension), [1, 0], -level, strict))
        assert verdict.holds is bool(top <= Fraction(level) if strict else top < Fraction(level))
        assert verdict.holds or verdict.outputs[0] >= level - 1e-12


@pytest.mark.parametrize("seed", range(20, 26))
def test_two_rows_turn_exactly_where_both_can_be_met(seed, splitting):
    """The second row reads an input too. The oracle gets the lesser row as a further output."""
    dimension, random = 1 + seed % 3, np.random.default_rng(seed)
    steps = nudged(random_dag(seed, dimension, 2), seed, 1e-13 * (seed % 2))
    rows = random.integers(-2, 3, (2, 2 + dimension))
    rows[0, 2:] = 0
    end = len(steps)
    more = [("concat", [end, 0], None), ("dense", [end + 1], (rows, np.zeros(2, int)))]
    more.append(("max", [end + 2], (np.array([[0], [1]]), -1)))
    exact = exact_regions(steps + more, dimension)
    top = max((vertices @ forms[0, :-1]).max() + forms[0, -1] for vertices, forms in exact)
    for level, strict in itertools.product(around(top), (False, True)):
        prop = unsafe(cube(dimension), rows[:, :2], -level, strict, rows[:, 2:])
        holds = verify(build(steps, dimension), prop).holds
        assert holds is bool(top <= Fraction(level) if strict else top < Fraction(level))


@pytest.mark.parametrize(
    ("rows", "holds"),
    [
        ([[1, -1, 0, False], [-1, 1, 0, True]], True),
        ([[1, -1, 0, False], [-1, 1, 0, False], [1, 0, -0.5, True]], False),
        ([[1, -1, 0, False], [-1, 1, 0, False], [1, 0, -1, True]], True),
        ([[1, 0, -0.25, False], [-1, 0, 0.25, False], [0, 1, -1, False]], False),
        ([[1, 0, -0.25, True], [-1, 0, np.nextafter(0.25, 1), False]], False),
        ([[1, 0, -0.25, False], [-1, 0, np.nextafter(0.25, 0), False]], True),
        ([[-1, 0, -1e-300, False]], True),
        ([[0, 0, 0, True]], True),
    ],
)
def test_strict_and_closed_rows_together(rows, holds, splitting):
    table = np.array(rows, dtype=float)
    verdict = verify(relus(2), unsafe(cube(2), table[:, :2], table[:, 2], table[:, 3]))
    assert (verdict.holds, verdict.share) == (holds, 0)


def test_conditions_that_touch_are_decided_for_many_inputs():
    builder = ur.Builder(40)
    hidden = builder.series(builder.input, mlp("mlp-40-30x2-2"))
    net = builder.build(builder.piecewise(hidden, [(-1, -1), (1, 1)], 0, 0))
    assert verify(net, ur.Property.bounds(net, cube(40), -1, 1)).holds is True
    assert verify(net, ur.Property.bounds(net, cube(40), -1, np.nextafter(1, 0))).holds is False
    total = np.ones(40)
    assert verify(relus(40), unsafe(cube(40), total, -40, True)).holds is True
    assert verify(relus(40), unsafe(cube(40), total, -40)).counterexample.tolist() == [1] * 40


def test_a_violation_between_two_floats_says_so():
    net = chain([([[1.0]], [0]), ([[3.0]], [0])])
    verdict = verify(net, unsafe(cube(1), [[1], [-1]], [-1, 1]))
    assert (verdict.holds, verdict.counterexample[0]) == (False, 1 / 3)
    assert "float64 cannot hold" in str(verdict)


def test_a_touching_ridge_gives_a_counterexample_that_float64_holds():
    net = chain([([[3.0, -1], [-3, 1]], [0, 0]), ([[-1.0, -1]], [0])])
    verdict = verify(net, unsafe(ur.Box([0, -1], [1, 2]), [1]))
    assert (verdict.holds, verdict.outputs[0], verdict.notes) == (False, 0, ())


def test_a_spike_that_the_regions_drop_still_violates(splitting):
    builder = ur.Builder(1)
    distance = builder.piecewise(builder.dense(builder.input, [[1]], [-0.25]), [(0, 0)], -1, 1)
    spike = builder.relu(builder.dense(distance, [[-1]], [1e-15]))
    net = builder.build(builder.concat([spike, builder.input]))
    verdict = verify(net, unsafe(cube(1), [1, 0], 0, True))
    assert verdict.holds is False and verdict.outputs[0] > 0


def test_an_undecided_verdict_has_a_true_bound_that_more_steps_lower(splitting):
    net, box = mlp("mlp-3-16x3-1"), cube(3)
    top = ur.partition(net, box).output_range.upper[0]
    prop = unsafe(box, [1], -top - 1e-3)
    verdicts = [verify(net, prop, steps) for steps in (0, 10**6)]
    assert [(v.holds, v.timed_out) for v in verdicts] == [(None, True), (True, False)]
    assert math.inf > verdicts[0].bound > 0 >= verdicts[1].bound >= -1.000001e-3
    assert "time ran out" in str(verdicts[0]) and verdicts[0].share is None


@pytest.mark.parametrize(
    ("activation", "function"),
    [("sigmoid", lambda z: 1 / (1 + math.exp(-z))), ("tanh", math.tanh), ("exp", math.exp)],
)
def test_a_threshold_behind_a_curve_turns_at_its_top(activation, function):
    net, top = relus(2, activation), function(1)
    answers = [verify(net, unsafe(cube(2), [1, 0], -top - gap)) for gap in (-1e-12, 0, 1e-12)]
    assert [verdict.holds for verdict in answers] == [False, None, True]
    assert "within rounding" in str(answers[1]) and not answers[1].timed_out
    # The least value is reached on half of the box, and is known exactly.
    assert verify(net, unsafe(cube(2), [-1, 0], function(0), True)).holds is True
    assert verify(net, unsafe(cube(2), [-1, 0], function(0))).share == 0.5


@pytest.mark.parametrize(
    ("count", "row", "offset", "strict", "holds"),
    [
        (3, [-1, 1, 0], 0, True, True),
        (3, [-1, 1, 0], 0, False, False),
        (3, [1, -math.e - 1e-9, 0], 0, False, True),
        (3, [1, -math.e + 1e-9, 0], 0, False, False),
        (3, [1, 0, 0], -1, False, True),
        (3, [1, 0, 0], 0, True, False),
        (3, [1, 0, 0], -math.e / (math.e + 2) - 1e-4, False, True),
        (3, [1, 0, 0], -math.e / (math.e + 2) + 1e-4, False, False),
        (2, [0, 1], -0.5, True, True),
        (2, [0, 1], -0.5, False, False),
        (2, [0, -1], 1 / (1 + math.e) - 1e-12, False, True),
        (2, [0, -1], 1 / (1 + math.e) + 1e-12, False, False),
    ],
)
def test_conditions_behind_a_softmax(count, row, offset, strict, holds):
    """The first score runs from 0.5 to 1, and the others from 0 to 0.5."""
    box = ur.Box([0.5] + [-1] * (count - 1), [1] + [0.5] * (count - 1))
    assert verify(relus(count, "softmax"), unsafe(box, row, offset, strict)).holds is holds


@pytest.mark.slow
def test_a_smooth_network_is_decided(splitting):
    builder = ur.Builder(2)
    waves = builder.transform(builder.scale(builder.input, 3.0), "sin")
    net = builder.build(builder.dense(builder.multiply(waves, waves), [[1.0, -1]]))
    assert verify(net, unsafe(cube(2), [1], -1.001)).holds is True
    assert verify(net, unsafe(cube(2), [1], -0.99999)).outputs[0] >= 0.99999


def test_a_network_that_cannot_be_folded_is_searched_with_intervals(monkeypatch):
    def refuse(*_):
        raise LimitError("It is too large.")

    monkeypatch.setattr(searching, "fold_system", refuse)
    net = mlp("mlp-2-16x2-1")
    for domain in (cube(2), ur.Segment([-1, 0.3], [1, 0.2])):
        top = ur.partition(net, domain).output_range.upper[0]
        assert verify(net, unsafe(domain, [1], -top - 1e-3)).holds is True
        assert verify(net, unsafe(domain, [1], -top + 1e-6)).holds is False
    assert "too large" in str(verify(net, unsafe(domain, [1], -top - 1e-9), steps=2))


def test_a_segment_reaches_its_end():
    """In float64, a + (b - a) falls short of b for both."""
    assert verify(relus(1), unsafe(ur.Segment([0.2], [0.9]), [1], -0.9)).counterexample == 0.9
    steep, segment = chain([([[-1e20]], [0]), ([[1.0]], [0])]), ur.Segment([1.0], [-1e-17])
    assert verify(steep, unsafe(segment, [1], -1)).holds is False
    assert ur.output_range(steep, segment, seconds=Budget(steps=10**4)).upper[0] >= 1000


def test_an_output_that_is_the_input_counts_beside_it():
    builder = ur.Builder(1)
    net = builder.build(builder.input)
    assert verify(net, unsafe(cube(1), [1], -1.5, inputs=[1])).holds is False
    assert verify(net, unsafe(cube(1), [1], 0, True, [-1])).holds is True


@pytest.mark.parametrize("last", ["relu", "sin"])
@pytest.mark.parametrize("count", [1, 10])
def test_nothing_holds_where_the_network_has_no_value(last, count):
    builder = ur.Builder(1)
    logs = builder.transform(builder.input, "log")
    net = builder.build(builder.relu(logs) if last == "relu" else builder.transform(logs, last))
    assert verify(net, unsafe([ur.Box([-2], [1])] * count, [-1], -2), steps=2000).holds is None
    assert verify(net, unsafe(ur.Box([0.5], [1]), [-1], -2)).holds is True


def test_a_union_is_decided_as_a_whole():
    net, boxes = relus(2), [ur.Box([-1, 0], [0, 1]), ur.Box([0.5, 0], [1, 1])]
    verdict = verify(net, unsafe(boxes, [1, 0], -0.75))
    assert verdict.counterexample[0] >= 0.75 and verdict.share == pytest.approx(1 / 6)
    assert verify(net, unsafe(boxes, [1, 0], -1.5)).bound == pytest.approx(-0.5)
    assert verify(net, unsafe([*boxes, cube(2)], [1, 0], -0.75)).share is None
    assert verify(net, ur.Property.of_cases([])).holds is True


def test_a_hard_case_does_not_hide_an_easy_counterexample(monkeypatch):
    def endless(self, cells, floor, budget):
        return Expansion(list(cells))

    monkeypatch.setattr(searching.InputBrancher, "expand", endless)
    net = mlp("mlp-3-16x3-1")
    hard = unsafe(cube(3), [1], -ur.partition(net, cube(3)).output_range.upper[0] - 1e-3)
    assert verify(net, hard, steps=1000).holds is None
    assert verify(net, hard & unsafe(cube(3, 0.5), [1], 100), steps=1000).holds is False


@pytest.mark.parametrize(("strict", "holds"), [(True, True), (False, False)])
def test_a_single_point_is_decided_exactly(strict, holds):
    net = chain([([[0.1, 0.1]], [0]), ([[1.0]], [0])])
    assert verify(net, unsafe(np.array([3.0, -1]), [1], -0.2, strict)).holds is holds


def shifted_file(path, shift):
    """The file adds a number to its input and takes it away again, in float32."""
    nodes = [make_node("Add", ["x", "c"], ["h"]), make_node("Relu", ["h"], ["r"])]
    nodes.append(make_node("Sub", ["r", "c"], ["y"]))
    path.write_bytes(model_of(nodes, [1, 1], c=np.float32([shift])).SerializeToString())
    return path


def test_a_counterexample_is_chosen_to_survive_float32(tmp_path):
    """Only inputs above 1/32 survive, and the box ends just above that."""
    path = shifted_file(tmp_path / "net.onnx", 2.0**19)
    verdict = verify(ur.load(path), unsafe(ur.Box([-1000], [0.0313]), [1], -0.001))
    point = verdict.counterexample.astype(np.float32)
    assert point == verdict.counterexample and (verdict.replayed, verdict.notes) == (True, ())
    assert onnxruntime.InferenceSession(path).run(None, {"x": point[None]})[0] >= 0.001


def test_a_counterexample_that_float32_loses_says_so(tmp_path):
    net = ur.load(shifted_file(tmp_path / "net.onnx", 2.0**30))
    verdict = verify(net, unsafe(cube(1), [1], -0.5))
    assert (verdict.holds, verdict.replayed) == (False, False)
    assert "in exact arithmetic, but onnxruntime" in verdict.notes[0]
    (tmp_path / "net.onnx").unlink()
    verdict = verify(net, unsafe(cube(1), [1], -0.5))
    assert (verdict.holds, verdict.replayed) == (False, None) and "not replayed" in str(verdict)


def test_a_trend_is_decided_with_the_clauses():
    net = chain([([[1.0, 0], [1, 1]], [0, -1.5]), ([[1.0, -2]], [0])])
    small = ur.Box([-1, -1], [1, 0.5])
    assert verify(net, ur.Property.rises(small, 0, 0) & unsafe(small, [1], -2)).holds is True
    verdict = verify(net, ur.Property.rises(cube(2), 0, 0))
    (first, second), outputs = verdict.counterexample, verdict.outputs
    assert first[0] < second[0] and first[1] == second[1] and outputs[0, 0] > outputs[1, 0]
    assert verdict.share is None and "larger input" in str(verdict)


def test_threads_and_executors_give_the_verdict_and_report_progress(splitting):
    net, seen = mlp("mlp-3-16x3-1"), []
    top = ur.partition(net, cube(3)).output_range.upper[0]
    prop = unsafe(cube(3), [1], -top - 1e-3)
    with ThreadPoolExecutor(2) as executor:
        for options in ({"workers": 2}, {"executor": executor}, {"max_memory": 1}):
            assert verify(net, prop, progress=seen.append, **options).holds is True
    assert seen and all(progress.cells_bounded > 0 for progress in seen)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"workers": 0}, "workers"), ({"max_memory": 0}, "max_memory"), ({"seconds": 0}, "seconds")],
)
def test_bad_options_are_refused_even_where_no_search_is_needed(options, words):
    with pytest.raises(ur.UnrectifyError, match=words):
        ur.verify(relus(2), unsafe(cube(2), [1, 0]), **options)
