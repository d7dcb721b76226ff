"""A regressor's error on a data set."""

import numpy as np
import pandas as pd
import pytest
from seeded import mlp

import unrectify as ur

X = np.random.default_rng(0).normal(size=(50, 4))
NET = mlp("mlp-4-8x2-3")
MISSES = np.random.default_rng(1).normal(size=(50, 3)) * [1, 2, 3]
TARGETS = NET(X) + MISSES


def test_the_figures_are_those_of_their_definitions():
    errors = ur.prediction_errors(NET, X, TARGETS)
    np.testing.assert_allclose(errors.rmse, np.sqrt((MISSES**2).mean(0)))
    np.testing.assert_allclose(errors.mean_error, np.abs(MISSES).mean(0))
    np.testing.assert_allclose(errors.largest_error, np.abs(MISSES).max(0))
    np.testing.assert_allclose(errors.r_squared, 1 - (MISSES**2).mean(0) / TARGETS.var(0))
    assert errors.worst_sample.tolist() == np.abs(MISSES).argmax(0).tolist()


def test_huge_and_constant_targets():
    errors = ur.prediction_errors(NET, X, np.full((50, 3), 1e200))
    np.testing.assert_allclose(errors.rmse, 1e200)
    assert [row["r_squared"] for row in errors.summary().to_json()["errors"]] == [None] * 3


def test_a_census_of_a_frame_has_the_errors_by_name_and_no_word_of_classes():
    frame = pd.DataFrame(np.hstack([TARGETS, X]), columns=[*"uvwabcd"])
    census = ur.census(NET, frame, ["u", "v", "w"])
    rows = census.summary().to_json()["errors"]
    assert [row["output_name"] for row in rows] == [*"uvw"]
    assert (census.accuracy, census.network.input_names) == (None, tuple("abcd"))
    assert "class" not in str(census).lower()
    swapped = ur.census(NET.with_names(outputs=[*"uvw"]), X, frame[[*"wuv"]])
    np.testing.assert_allclose(swapped.errors.rmse, np.sqrt((MISSES**2).mean(0)))


def test_a_stated_decision_is_not_overruled():
    with pytest.raises(ur.DataError, match="one-hot"):
        ur.census(NET.with_decision("largest"), X, TARGETS)


def test_targets_that_do_not_fit_are_refused():
    with pytest.raises(ur.DataError, match="3 in all"):
        ur.prediction_errors(NET, X, TARGETS[:, 0])
    with pytest.raises(ur.DataError, match="sample 7 is not finite"):
        ur.prediction_errors(NET, X, np.where(np.arange(50)[:, None] == 7, np.nan, TARGETS))
