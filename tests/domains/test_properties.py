"""Properties built in Python."""

import itertools

import numpy as np
import pytest

import unrectify as ur
from unrectify.domains.properties import Trend

SQUARE = ur.Box([-1, -1], [1, 1])


def identity(size):
    builder = ur.Builder(size)
    return builder.build(builder.dense(builder.input, np.eye(size)))


def is_unsafe(case, x, y):
    """Whether an input and its outputs meet a clause. The tests' numbers are exact in floats."""
    for clause in case.unsafe:
        rows = clause.matrix @ y + clause.offset
        rows = rows if clause.inputs is None else rows + clause.inputs @ x
        if np.where(clause.strict, rows > 0, rows >= 0).all():
            return True
    return False


def grid(size):
    return np.array(list(itertools.product([-1, 0, 0.5, 1], repeat=size)))


@pytest.mark.parametrize("direction", ["largest", "smallest"])
@pytest.mark.parametrize("ties", ["first", "last"])
@pytest.mark.parametrize(("outputs", "threshold"), [((0, 1, 2), None), ((2, 0), None), ((1,), 0.5)])
def test_keeping_a_class_is_violated_just_where_the_decision_differs(
    direction, ties, outputs, threshold
):
    decision = ur.Decision(outputs, direction, threshold, ties=ties)
    net, cube = identity(3).with_decision(decision), ur.Box([-1] * 3, [1] * 3)
    for number in range(decision.count):
        (case,) = ur.Property.keeps_class(net, cube, number).cases
        assert [is_unsafe(case, y, y) for y in grid(3)] == list(
            decision.classes_of(grid(3)) != number
        )


def test_a_class_is_named_or_is_that_of_each_centre():
    net = identity(2).with_decision("largest", ["cat", "dog"])
    for label in "dog", 1, "1", np.int64(1):
        assert str(ur.Property.keeps_class(net, SQUARE, label).unsafe[0]) == "y0 >= y1"
    prop = ur.Property.keeps_class(net, [ur.Box([1, 0], [2, 1]), ur.Segment([0, 1], [0, 2])])
    assert [str(case.unsafe[0]) for case in prop.cases] == ["y0 < y1", "y0 >= y1"]
    numbered = net.with_decision(None, [1, 2])
    assert str(ur.Property.keeps_class(numbered, SQUARE, "1").unsafe[0]) == "y0 < y1"
    for wrong, label in (net, "cow"), (net, 2), (net, -1), (numbered, 0):
        with pytest.raises(ur.DomainError, match="no class"):
            ur.Property.keeps_class(wrong, SQUARE, label)
    with pytest.raises(ur.ModelError, match="no classes"):
        ur.Property.keeps_class(net.with_decision("none"), SQUARE)


def test_bounds_include_their_ends():
    (case,) = ur.Property.bounds(identity(2), SQUARE, [0, -np.inf], 0.5).cases
    expected = [not (0 <= a <= 0.5 and b <= 0.5) for a, b in grid(2)]
    assert [is_unsafe(case, y, y) for y in grid(2)] == expected


def test_one_input_is_a_domain_without_coordinates():
    (case,) = ur.Property([0.25, 3], ur.Clause([1, 0])).cases
    point = case.domain
    assert point.dimension == 0 and point.unit_forms().tolist() == [[0.25, 3]]
    assert point.inputs_at(point.first_cell.sample(2, 0)).tolist() == [[0.25, 3]] * 2
    assert np.array_equal(point.bounds(), [[0.25, 3]] * 2) and not point.reach.any()


def test_both_of_two_properties():
    other = ur.Box([0, 0], [2, 2])
    prop = ur.Property.rises(SQUARE, 0, 1) & ur.Property([SQUARE, other], ur.Clause([1, 0], -2))
    assert [(c.domain, len(c.unsafe), c.trends) for c in prop.cases] == [
        (SQUARE, 1, (Trend(0, 1, 1),)),
        (other, 1, ()),
    ]
    assert "2 boxes" in str(prop) and "y0 >= 2" in str(prop) and "y0 never falls" in str(prop)
    with pytest.raises(ur.DomainError, match="union of 2"):
        _ = prop.box


def test_a_clause_reads_as_it_would_be_written():
    clause = ur.Clause([[-2, 1], [0, 0]], [0.1, 0], [True, False], [[0, 0], [1, -1]])
    assert str(clause) == "2*y0 < y1 + 0.1 and x0 >= x1"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ur.Clause([1, np.nan]), "NaN"),
        (lambda: ur.Clause([1, 0], np.inf), "infinity"),
        (lambda: ur.Clause([[1, 0]], [0, 0]), "offset has the shape"),
        (lambda: ur.Clause(np.ones((1, 1, 2))), "matrix has the shape"),
        (lambda: ur.Clause([1, 0], inputs=np.eye(2)), "inputs has 2"),
        (lambda: ur.Property(SQUARE, ur.Clause([1], inputs=[1, 0, 0])), "terms in 3 inputs"),
        (lambda: ur.Property(SQUARE, [ur.Clause([1]), ur.Clause([1, 0])]), "1 outputs"),
        (lambda: ur.Property([SQUARE, ur.Box([0], [1])]), "1 inputs"),
        (lambda: ur.Property(SQUARE, "y0 > 0"), "holds a str"),
        (lambda: ur.Property(None), "no domain"),
        (lambda: ur.Property([]), "no domain"),
        (lambda: ur.Property([0, np.nan]), "not finite"),
        (lambda: ur.Property.rises(SQUARE, 0, 2), "input 2"),
        (lambda: ur.Property.falls(SQUARE, -1, 0), "output cannot be -1"),
        (lambda: ur.Property.falls(SQUARE, 2, 0).check_fits(identity(2)), "output 2"),
        (lambda: ur.Property(SQUARE, ur.Clause([1])).check_fits(identity(2)), "1 outputs"),
        (lambda: ur.Property(SQUARE).check_fits(identity(3)), "takes 3 values"),
        (lambda: ur.Property.bounds(identity(2), SQUARE), "No output is bounded"),
        (lambda: ur.Property.bounds(identity(2), SQUARE, 1, 0), "between 1.0 and 0.0"),
        (lambda: ur.Property.bounds(identity(2), SQUARE, [1, 2, 3]), "3 values"),
        (lambda: ur.Property.bounds(identity(2), SQUARE, upper=np.nan), "NaN"),
    ],
)
def test_a_malformed_property_is_refused(make, message):
    with pytest.raises(ur.DomainError, match=message):
        make()


@pytest.mark.parametrize(
    "text",
    [
        "y0 > y1",
        "0 <= y0 < 1 != x1",
        "not (y0 == y1) or x0 + x1 / 2 >= -2 * (y1 - 0.25)",
        "y0 >= 0 and (y1 <= x0 or y1 > +x1)",
    ],
)
def test_a_typed_condition_is_violated_just_where_python_finds_it_false(text):
    (case,) = ur.Property.requires(identity(2), SQUARE, text).cases
    for point in grid(4):
        is_met = eval(text, dict(zip(["x0", "x1", "y0", "y1"], point)))
        assert is_unsafe(case, point[:2], point[2:]) != is_met


def test_variables_may_be_spelled_in_other_ways():
    prop = ur.Property.requires(identity(2), SQUARE, " Y_0 ≤ y[1]\n + X0")
    assert str(prop.unsafe[0]) == "y0 > y1 + x0"


@pytest.mark.parametrize(
    "text",
    ["", "y0", "y0 =< 1", "y2 > 0", "z > 0", "y0*y1 > 0", "y0 > exit()", "y0 >= y0", "y0 < 1e999"],
)
def test_an_unreadable_condition_is_refused(text):
    with pytest.raises(ur.DomainError, match="The condition"):
        ur.Property.requires(identity(2), SQUARE, text)
