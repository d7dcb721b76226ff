"""The linear model of the logit around each sample of a batch."""

import numpy as np
import pandas as pd
import pytest

import unrectify as ur
from unrectify.support.budget import Budget

RANDOM = np.random.default_rng(0)
W1, B1, W2, B2 = (RANDOM.normal(size=shape) for shape in ((8, 3), 8, (3, 8), 3))
X = RANDOM.normal(size=(40, 3))
IS_ON = X @ W1.T + B1 > 0
# The closed form of a network with one hidden layer, by sample, output and input.
WEIGHTS, INTERCEPTS = np.einsum("oh,sh,hi->soi", W2, IS_ON, W1), (IS_ON * B1) @ W2.T + B2
LOGITS = np.einsum("soi,si->so", WEIGHTS, X) + INTERCEPTS


def network(tail=lambda b, z: z, outputs=3, **options):
    b = ur.Builder(3)
    z = b.dense(b.relu(b.dense(b.input, W1, B1)), W2[:outputs], B2[:outputs])
    return b.build(tail(b, z), **options)


def softmax(b, z):
    return b.transform(z, "softmax")


def two_sides(b, z):
    p = b.transform(z, "sigmoid")
    return b.concat([b.scale(p, -1.0, 1.0), p])


def test_each_sample_gets_the_logit_of_its_class():
    models, top = ur.explain(network(softmax, class_names=[*"pqr"]), X), LOGITS.argmax(1)
    assert len(set(top)) > 1 and models.kind == "affine"
    assert models.class_name.tolist() == models.to_frame()["output"].tolist()
    np.testing.assert_array_equal(models.top_class, top)
    np.testing.assert_allclose(models.weights, WEIGHTS[range(40), top])
    np.testing.assert_allclose(models.intercept, INTERCEPTS[range(40), top])
    np.testing.assert_allclose(models.contributions.sum(1) + models.intercept, LOGITS.max(1))


def test_two_classes_share_the_logit_behind_their_probabilities():
    net = network(two_sides, 1).with_names(outputs=["P(no)", "P(yes)"])
    for outputs in None, "P(no)":
        models = ur.explain(net, X, outputs)
        np.testing.assert_allclose(models.weights, WEIGHTS[:, 0])
        assert models.output_names == ("P(yes) before sigmoid",)
    np.testing.assert_array_equal(models.top_class, LOGITS[:, 0] > 0)


def test_chosen_outputs_are_followed_through_a_permutation():
    net = network(lambda b, z: b.gather(softmax(b, z), np.array([2, 0, 1])))
    np.testing.assert_allclose(ur.explain(net, X, [0, 1]).weights, WEIGHTS[:, [2, 0]])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_regressors_frame_has_each_output_and_the_names_of_the_columns(library):
    models = ur.explain(network(decision="none"), pd.DataFrame(X, columns=["age", "logit", "=1"]))
    frame = models.to_frame(library)
    assert [*frame.columns] == ["sample", "output", "logit", "intercept", "age", "logit (2)", "=1"]
    np.testing.assert_allclose(frame["logit (2)"], WEIGHTS[..., 1].ravel())
    parts = models.to_frame(library, values="contributions")
    np.testing.assert_allclose(parts["age"], (WEIGHTS[..., 0] * X[:, :1]).ravel())
    assert "class" not in str(models).lower()


def test_one_input_keeps_the_piece_of_the_outputs_beside_the_model_of_the_logit():
    net = network(softmax)
    explanation = ur.explain(net, X[0], seconds=Budget(steps=1))
    np.testing.assert_allclose(explanation.piece.value, net(X[0]))
    np.testing.assert_allclose(explanation.weights, ur.explain(net, X[:2]).weights[:1])
    shown = explanation.summary().to_json()
    np.testing.assert_allclose(shown["weights"], WEIGHTS[0, LOGITS[0].argmax()])
    total = sum(row["contribution"] for row in shown["largest_contributions"])
    assert total + shown["intercept"] == pytest.approx(LOGITS[0].max())


def test_a_smooth_network_gets_tangents_and_says_so():
    net = network(lambda b, z: b.dense(b.transform(z, "tanh"), [[2.0]]), 1)
    models = ur.explain(net, X)
    np.testing.assert_allclose(models.weights, 2 * WEIGHTS[:, 0] / np.cosh(LOGITS[:, :1]) ** 2)
    assert models.kind == "tangent" and "first order" in models.notes[0]
