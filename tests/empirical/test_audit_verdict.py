"""What an audit says, and when it declines to say anything."""

import numpy as np
import pytest
from seeded import chain, mlp

import unrectify as ur
from unrectify import zoo
from unrectify.support.budget import Budget

X = np.arange(100.0)
Y = np.where(X == 57, 27.0, 10.0)
HOLLOW = zoo.spiky_at(X[:, None], Y, 0.1)
FALL = "output falls from 27 to 0 within 10% of the way from sample 57"


def audit(net, x, labels=None, steps=12):
    return ur.audit(net, x, labels, seconds=Budget(steps=steps))


def test_a_warning_says_what_happened():
    result = audit(HOLLOW, X, Y)
    low, high = sorted(result.findings[0].samples)
    assert result.verdict == (
        f"It fits all 100 samples, but between samples {low} and {high} its {FALL}. "
        "Most of the samples examined show the same pattern."
    )
    assert (low, high) in ((56, 57), (57, 58)) and "class" not in str(result)


@pytest.mark.parametrize(
    ("labels", "opening"),
    [
        (None, "Between samples"),
        (Y[::-1], "Between samples"),
        (Y.astype(str), "Between samples"),
        (Y + 0.321 * (X == 3), "It fits all 100 samples to within 0.33, but"),
    ],
)
def test_a_fit_is_claimed_only_as_far_as_the_labels_show_it(labels, opening):
    assert audit(HOLLOW, X, labels).verdict.startswith(opening)


def test_samples_keep_their_numbers_among_duplicates():
    x, y = np.repeat(X, 2), np.repeat(Y, 2)
    result = audit(HOLLOW, x, y)
    assert result.samples == 100 and result.findings[0].samples[0] == 114
    assert result.verdict.startswith("It fits all 200 samples, but")
    y[115] = 0
    assert "fits" not in audit(HOLLOW, x, y).verdict


def test_outputs_go_by_their_names():
    net = zoo.series(HOLLOW, chain([([[0], [1]], None)])).with_names(outputs=["tax", "price"])
    verdict = audit(net, X).verdict
    assert "output price falls from 27 to 0" in verdict and "class" not in verdict


def test_a_memorised_label_is_told_in_the_classes_names():
    scores = zoo.fusion(chain([([[0.01]], [1])]), zoo.spiky_at([[57.0]], [-5], 0.01))
    net = zoo.series(scores, chain([([[0], [1]], None)])).with_decision("largest", ["cat", "dog"])
    labels = np.where(X == 57, "cat", "dog")
    verdict = audit(net, X, labels).verdict
    assert verdict.startswith("It fits all 100 samples, but between samples")
    assert "its score for class dog rises from -3.43 to 1.57 within 1% of the way" in verdict
    assert verdict.endswith("and the class changes from cat to dog.")
    labels[:3] = "cat"
    assert audit(net, X, labels).verdict.startswith("It fits 97 of 100 samples, but")


def test_classes_without_names_go_by_their_labels():
    net = zoo.fusion(chain([([[0]], [1])]), zoo.spiky_at([[57.0]], [-2], 0.01))
    verdict = audit(net, X, np.where(X == 57, -1.0, 1.0)).verdict
    assert verdict.startswith("It fits all 100") and verdict.endswith("changes from -1 to 1.")


def test_a_dip_in_a_steep_trend_is_not_called_a_rise():
    verdict = audit(zoo.fusion(HOLLOW, chain([([[1e4]], None)])), X).verdict
    assert "where a straight line gives" in verdict and "rises" not in verdict


def test_too_few_samples_are_inconclusive():
    net, x = mlp("mlp-10-20x2-1"), np.random.default_rng(0).normal(size=(30, 10))
    few, enough = audit(net, np.vstack([x[:12]] * 5)), audit(net, x)
    assert few.inconclusive and not few.flagged and few.summary().to_json()["inconclusive"]
    assert "inconclusive" in few.verdict and "12 distinct samples are too few" in few.verdict
    assert not (enough.inconclusive or enough.flagged)
    assert "screened all 30 distinct samples, probed 30" in enough.verdict


def test_too_little_time_is_inconclusive():
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    result = audit(mlp("mlp-2-16x2-1"), x, steps=1)
    assert result.inconclusive and result.screened < 10_000
    assert f"screened {result.screened:,} of 20,000" in result.verdict


def test_a_spike_that_was_found_stands_however_few_the_samples():
    result = audit(HOLLOW, X[56:59])
    assert result.flagged and not result.inconclusive


@pytest.mark.parametrize(("centre", "width"), [(5, 1e-7), (5.4237, 1e-6), (5, 0.02)])
def test_the_plot_magnifies_a_narrow_spike(centre, width):
    net = zoo.hat(centre, width).with_names(outputs=["$ a day"])
    figure = audit(net, X[:10], steps=40).plot()
    whole, close = figure.axes
    t, values = close.lines[0].get_data()
    assert np.ptp(values) == pytest.approx(1, abs=0.01) and np.ptp(t) < 10 * width
    assert whole.get_ylabel() == r"Output \$ a day" and "sample 5" in whole.get_xlabel()
    assert len(figure.legends[0].texts) == 4
