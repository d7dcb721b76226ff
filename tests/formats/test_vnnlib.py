"""What a ``.vnnlib`` file means, against a direct evaluation of its formulas in fractions."""

import functools
import itertools
import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

import unrectify as ur

NAMES = ("X_0", "X_1", "Y_0", "Y_1")
DECLARED = "".join(f"(declare-const {name} Real)" for name in NAMES)
SQUARE = "(assert (<= -1 X_0 1))(assert (<= -1 X_1 1))"
RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
RELATIONS["="] = operator.eq
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


@pytest.fixture
def read(tmp_path):
    def load(text, head=DECLARED):
        (tmp_path / "p.vnnlib").write_text(head + text)
        return ur.load_property(tmp_path / "p.vnnlib")

    return load


def is_unsafe(prop, x, y):
    """Whether the property counts these values as a violation, in exact arithmetic."""

    def meets(clause, row):
        inputs = [0] * len(x) if clause.inputs is None else clause.inputs[row]
        factors = [*inputs, *clause.matrix[row], clause.offset[row]]
        value = sum(Fraction(a) * Fraction(b) for a, b in zip(factors, [*x, *y, 1]) if a)
        return value > 0 if clause.strict[row] else value >= 0

    def holds_point(box):
        return all(a <= v <= b for a, v, b in zip(box.lower.tolist(), x, box.upper.tolist()))

    return any(
        all(meets(clause, row) for row in range(len(clause.offset)))
        for case in prop.cases
        if holds_point(case.domain)
        for clause in case.unsafe
    )


def evaluate(formula, values):
    if isinstance(formula, str):
        return values[formula] if formula in values else Fraction(formula)
    head, parts = formula[0], [evaluate(part, values) for part in formula[1:]]
    if head in RELATIONS:
        return all(map(RELATIONS[head], parts, parts[1:]))
    if head in ARITHMETIC:
        return -parts[0] if len(parts) == 1 else functools.reduce(ARITHMETIC[head], parts)
    return {
        "and": all(parts),
        "or": any(parts),
        "not": not parts[0],
        "=>": not all(parts[:-1]) or parts[-1],
        "distinct": len(set(parts)) == len(parts),
    }[head]


def random_term(rng, depth):
    if not depth or rng.random() < 0.5:
        return rng.choice([*NAMES, "0", "1", "-1", "0.5", ("/", "1", "3")])
    a, b, factor = random_term(rng, depth - 1), random_term(rng, depth - 1), rng.choice("237")
    terms = [("+", a, b), ("-", a, b, factor), ("-", a), ("*", factor, a), ("*", a, ("-", factor))]
    return rng.choice([*terms, ("/", a, factor)])


def random_formula(rng, depth):
    if not depth or rng.random() < 0.2:
        terms = (random_term(rng, 2) for _ in range(rng.choice([2, 2, 2, 3])))
        return rng.choice([*RELATIONS, "distinct"]), *terms
    head = rng.choice(["and", "or", "not", "=>"])
    return head, *(random_formula(rng, depth - 1) for _ in range(1 if head == "not" else 2))


def text_of(formula):
    return formula if isinstance(formula, str) else f"({' '.join(map(text_of, formula))})"


@pytest.mark.parametrize("seed", range(60))
def test_the_cases_are_exactly_what_the_formula_allows(read, seed):
    rng = random.Random(seed)
    formula = random_formula(rng, 2)
    prop = read(f"{SQUARE}(assert {text_of(formula)})(assert (<= Y_0 9))")
    grid = [*map(Fraction, ("-1", "-1/3", "0", "1/3", "1/2", "1", "2"))]
    assert not any("rounded" in note for note in prop.notes)
    for point in rng.sample(list(itertools.product(grid, repeat=4)), 60):
        expected = max(point[:2]) <= 1 and evaluate(formula, dict(zip(NAMES, point)))
        assert is_unsafe(prop, point[:2], point[2:]) == expected


def test_flat_pointlike_and_empty_boxes(read):
    boxes = "(or (= X_0 0) (= 1 X_0 X_1) (> X_0 1) (>= X_1 2) (and (= X_0 0) (< Y_1 0)))"
    prop = read(f"{SQUARE}(assert {boxes})(assert (>= Y_0 0))")
    assert [(case.domain.dimension, len(case.unsafe)) for case in prop.cases] == [(1, 2), (1, 1)]
    assert not is_unsafe(prop, [1, 0], [0, 0])
    point = read(f"{SQUARE}(assert (= X_0 1))(assert (= X_1 0.1))(assert (>= Y_0 0))")
    assert point.cases[0].domain.centre.tolist() == [1, 0.1]
    empty = read("(assert (< 1 X_0 0))(assert (>= Y_0 0))")
    assert not empty.cases and not empty.unsafe and "holds for any network" in empty.notes[0]
    for prop, message in (point, "single point"), (empty, "is empty"):
        with pytest.raises(ur.DomainError, match=message):
            _ = prop.box


def test_conditions_among_inputs_may_supply_the_bounds(read):
    simplex = "(assert (<= 0 X_0))(assert (<= X_0 X_1))(assert (<= (+ X_0 (* 3 X_1)) 1))"
    box = read(simplex + "(assert (>= Y_0 0))").box
    assert box.lower.tolist() == [0, 0]
    assert box.upper.tolist() == [1, math.nextafter(1 / 3, 1)]
    with pytest.raises(ur.DomainError, match="X_0 is not bounded from above"):
        read("(assert (<= 0 X_0 X_1))(assert (>= Y_0 0))")


def test_what_float64_cannot_hold_is_rounded_to_the_safe_side_and_noted(read):
    exact = Fraction(0.1) + Fraction(0.7)
    for relation in "<=", ">=":
        prop = read(f"{SQUARE}(assert ({relation} Y_0 (+ 0.1 0.7)))")
        assert is_unsafe(prop, [0, 0], [exact, 0]) and "more is unsafe" in prop.notes[0]
        assert abs(prop.unsafe[0].offset[0] / prop.unsafe[0].matrix[0, 0]) == pytest.approx(0.8)
    assert not read(f"{SQUARE}(assert (>= (* 0.1 0.7 (- Y_0 Y_1)) 0))").notes
    assert "at no scale" in read(f"{SQUARE}(assert (>= (* 0.1 0.7 Y_0) Y_1))").notes[0]


def test_many_strict_bounds_move_inwards(read):
    head = "".join(f"(declare-const X_{i} Real)(assert (< 1 X_{i} 2))" for i in range(17))
    prop = read("(declare-const Y_0 Real)(assert (>= Y_0 0))", head)
    assert (prop.box.lower == np.nextafter(1, 2)).all() and "inwards" in prop.notes[0]
    assert (prop.box.upper == np.nextafter(2, 1)).all() and prop.unsafe[0].inputs is None


def test_long_nests_and_the_commands_of_a_solver(read):
    nest = "(or (>= Y_0 1) " * 3000 + "(>= Y_1 1/4)" + ")" * 3000
    solver = '(set-info :source |a ; (b|)(set-info :x "c)")(check-sat)'
    prop = read(f"{SQUARE}{solver}(assert {nest})")
    assert [*map(str, prop.unsafe)] == ["y0 >= 1", "y1 >= 0.25"]


def network(*declarations):
    parts = "".join(f"(declare-{declaration})" for declaration in declarations)
    return f"(vnnlib-version <2.0>)\n(declare-network net {parts})\n"


def test_version_2_lays_its_tensors_end_to_end(read):
    head = network(
        "input A float32 [1, 2,2]",
        "input b Real []",
        'hidden H float32 [3] "a (b"',
        "output out real [2]",
    )
    names = ["A[0,0,0]", "A [0, 0, 1]", "A[0,1,0]", "A[0,1,1]", "b"]
    bounds = "".join(f"(assert (>= {n} {i}))(assert (<= {n} 9.0))" for i, n in enumerate(names))
    prop = read(f"{bounds}(assert (== out[1] b))(assert (!= out[0] 1))", head)
    assert prop.box.lower.tolist() == [0, 1, 2, 3, 4]
    assert [*map(str, prop.unsafe)] == [f"y1 >= x4 and y1 <= x4 and y0 {r} 1" for r in "><"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (network("input X int32 [1]"), "declared int32"),
        (network("input X real"), "not understood"),
        (network("input X real [1]", "output X real [1]"), "X twice"),
        (network("input X real [1]") * 2, "2 networks"),
        (network("input X real [1]") + DECLARED, "mixes"),
        (network("input X real [2,2]"), r"X\[0,0\] is not bounded"),
        (network("input X real [2,2]") + "(assert (> X[1] 0))", "no element"),
        (network("input X real [2,2]") + "(assert (> X[0,2] 0))", "no element"),
        (network("input X real [2]") + "(assert (> X[-1] 0))", "not among"),
        (network("input X real []", 'hidden H real [] "h"') + "(assert (> H X))", "hidden"),
        ("(vnnlib-version <3.0>)", "version is 3.0"),
    ],
)
def test_what_version_2_cannot_say_here_is_refused(read, text, message):
    with pytest.raises(ur.DomainError, match=message):
        read(text, "")


def test_a_declared_layout_must_be_the_networks(read):
    builder = ur.Builder((2, 3))
    net = builder.build(builder.relu(builder.input))

    def declaring(shape):
        names = [f"X{list(index)}" for index in np.ndindex(*shape)]
        head = network(f"input X real {shape}", "output Y real [6]")
        return read("".join(f"(assert (<= 0 {name} 1))" for name in names), head)

    declaring([1, 2, 3]).check_fits(net)
    with pytest.raises(ur.DomainError, match=r"\[3, 2\] where the network has 'input' \[1, 2, 3\]"):
        declaring([3, 2]).check_fits(net)
