"""DataFrames in public calls: their columns are matched to the inputs by name."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from seeded import mlp

import unrectify as ur
from unrectify.support.budget import Budget

NET = mlp("mlp-2-8x2-2").with_names(["age", "mass__kg_"])
X = np.random.default_rng(0).normal(size=(6, 2)) * [1, 3]
COLUMNS = {"pet": [*"pqpqpq"], "Mass (kg)": X[:, 1], " age": X[:, 0]}
FRAME = pd.DataFrame(COLUMNS)


def steps():
    return {"seconds": Budget(steps=1)}


CALLS = {
    "call": NET,
    "census": lambda x: ur.census(NET, x, X, diameters=False, workers=1).errors.rmse,
    "audit": lambda x: ur.audit(NET, x, seconds=Budget(steps=20)).score,
    "explain": lambda x: ur.explain(NET, x).contributions,
    "level_gains": lambda x: ur.level_gains(NET, x),
    "local_complexity": lambda x: ur.local_complexity(NET, x, 0.5, False).switches_upper,
    "inspect": lambda x: ur.inspect(NET, samples=x, labels=X).errors.rmse,
    "nearest_change": lambda x: ur.nearest_change(NET, x, workers=1, **steps()).lower,
    "certified_radius": lambda x: ur.certified_radius(NET, x, workers=1, **steps()),
    "stabilize": lambda x: ur.stabilize(NET, x).effect.largest_change,
}


@pytest.mark.parametrize("call", CALLS)
def test_reordered_and_spare_columns_change_nothing(call):
    expected = CALLS[call](X)
    assert not np.array_equal(CALLS[call](X[:, ::-1]), expected)
    for frame in FRAME, pl.DataFrame(COLUMNS), [row for _, row in FRAME.iterrows()]:
        np.testing.assert_array_equal(CALLS[call](frame), expected)


def test_one_row_and_frames_without_names():
    for row in FRAME.iloc[2], pl.DataFrame(COLUMNS).row(2, named=True):
        np.testing.assert_array_equal(NET(row), NET(X[2]), strict=True)
        np.testing.assert_array_equal(ur.piece_at(NET, row).x, X[2])
    for frame in pd.DataFrame(X), pl.DataFrame(X):
        np.testing.assert_array_equal(NET(frame), NET(X))


def test_a_column_may_be_the_labels_and_the_rest_is_noted():
    census = ur.census(NET, FRAME.assign(spare=1), "pet", diameters=False, workers=1)
    assert census.accuracy == (NET(X).argmax(1) == [0, 1] * 3).mean()
    assert census.notes[0] == "The column 'spare' was left out."


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.rename(columns={" age": "ages"}), "Did you mean 'ages' for 'age'"),
        (FRAME.assign(age=[*"abcdef"]), "column 'age' holds 'a'"),
        (FRAME.assign(age=pd.array([True, None] * 3)), "column 'age' holds '<NA>'"),
    ],
)
def test_a_frame_that_cannot_be_read_is_refused(frame, message):
    with pytest.raises(ur.DataError, match=message):
        NET(frame)


def test_a_domain_from_columns_in_another_order_is_refused():
    numbers = FRAME.drop(columns="pet")
    rows = [numbers.iloc[row] for row in range(3)]
    triangle = ur.Polytope(pd.DataFrame([[1, 1], [-1, 0], [0, -1]], columns=[*numbers]), [1, 0, 0])
    for domain in (
        ur.Box(numbers.min(), numbers.max()).scaled(0.5),
        ur.Slice.through(*rows),
        triangle,
    ):
        with pytest.raises(ur.DomainError, match="in that order"):
            ur.output_range(NET, domain)
    box = ur.Box(numbers.min().iloc[::-1], numbers.max())
    np.testing.assert_array_equal([box.lower, box.upper], [X.min(0), X.max(0)])
    regions = ur.partition(NET, box, workers=1)
    np.testing.assert_array_equal(regions.locate(FRAME), regions.locate(X))


@pytest.mark.parametrize("prefix", [None, "pet"])
def test_one_hot_columns_are_matched_to_the_classes(prefix):
    net = NET.with_decision(class_names=["dog", "cat"])
    pets = np.array(["dog", "cat", "cat"] * 2)
    labels = pd.get_dummies(pets, prefix=prefix)
    accuracy = (np.array(["dog", "cat"])[NET(X).argmax(1)] == pets).mean()
    assert ur.census(net, X, labels, diameters=False, workers=1).accuracy == accuracy != 0.5


def test_bounds_titled_by_class_names_go_to_their_outputs():
    builder = ur.Builder(2)
    net = builder.build(builder.relu(builder.input)).with_decision("largest", ["cat", "dog"])
    box = ur.Box([0, 0], [1, 5])
    prop = ur.Property.bounds(net, box, upper=pd.Series({"dog": 6.0, "cat": 2.0}))
    assert sorted(map(str, prop.unsafe)) == ["y0 > 2", "y1 > 6"]
