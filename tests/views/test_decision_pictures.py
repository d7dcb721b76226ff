"""Shares and pictures show the classes that the network decides."""

import numpy as np
import pytest
from label_tails import labels_of, random_classifier
from small_classifiers import network, sigmoid

import unrectify as ur
from unrectify.views.figures import class_colours

BOX = ur.Box([-2, -2], [2, 2])
NAMES = ["_hidden", r"$\nosuchcommand$", "bell\a"]


def legend_of(figure):
    figure.draw_without_rendering()
    legend = figure.axes[0].get_legend()
    return legend.get_title().get_text(), [text.get_text() for text in legend.get_texts()]


def painted(figure, decision, step=1):
    """Some pixels' places, and the labels that the legend gives their colours."""
    axes = figure.axes[0]
    image = np.asarray(axes.images[0].get_array())[..., :3] / 255
    patches, texts = axes.get_legend().legend_handles, legend_of(figure)[1]
    colours = np.array([patch.get_facecolor()[:3] for patch in patches])
    if decision.threshold is not None and decision.names is None:
        texts = [
            str(int(patch.get_facecolor()[0] > 0.9)) for patch in patches
        ]  # Class 1 is orange.
    centres = ((np.arange(len(image)) + 0.5) * 4 / len(image) - 2)[::step]
    nearest = np.abs(image[::step, ::step, None] - colours).sum(-1).argmin(-1)
    return np.stack(np.meshgrid(centres, centres), -1).reshape(-1, 2), np.array(texts)[
        nearest.ravel()
    ]


@pytest.mark.parametrize("seed", range(60))
def test_shares_and_colours_are_those_of_onnxruntimes_labels(seed):
    model, can_be_stated = random_classifier(seed)
    regions = ur.partition(ur.load(model), BOX)
    if (decision := regions.network.decision) is None:
        assert not can_be_stated
        return
    stops = (np.arange(200) + 0.5) / 50 - 2
    labels = labels_of(model, np.stack(np.meshgrid(stops, stops), -1).reshape(-1, 2))
    shares = [(labels == name).mean() for name in decision.names or range(decision.count)]
    np.testing.assert_allclose(regions.class_shares, shares, atol=0.01)
    if seed < 15:
        places, shown = painted(regions.plot(), decision, 37)
        assert shown.tolist() == labels_of(model, places).astype(str).tolist()


def test_class_names_are_plain_text_in_every_legend():
    net = network(outputs=3, decision="smallest", class_names=NAMES)
    plain = [*NAMES[:2], r"bell\x07"]
    for figure in (
        ur.partition(net, BOX).plot(),
        ur.sample_view(net, BOX, resolution=8).plot(),
    ):
        assert legend_of(figure) == ("class\nby smallest output", plain)
    on_a_line = ur.partition(net, ur.Segment([0, 1], [1, 0])).plot()
    assert legend_of(on_a_line)[1] == [f"{k}: {name}" for k, name in enumerate(plain)]


def test_a_legend_gives_the_threshold_and_says_if_it_is_assumed():
    assumed, stated = network(sigmoid), network(decision=ur.Decision([0], "smallest", 0.25))
    title, sides = legend_of(ur.partition(assumed, BOX).plot())
    assert ("assumed" in title, sides) == (True, ["≤ 0", "> 0"])
    title, sides = legend_of(ur.partition(stated, BOX).plot())
    assert ("assumed" in title, sides) == (False, ["≥ 0.25", "< 0.25"])


def test_marked_samples_have_the_colours_of_their_classes():
    net = network(outputs=3, class_names=[3, 1, 2])
    figure = ur.partition(net, BOX).plot(samples=[[1, 0], [0, 1]], labels=[3, 1])
    marks = figure.axes[0].collections[-1].get_facecolor()[:, :3]
    np.testing.assert_allclose(marks, class_colours(2))


def test_without_classes_pictures_show_the_output():
    net = network(lambda b, z: b.relu(z), 2, decision="none")
    regions, view = ur.partition(net, BOX), ur.sample_view(net, BOX, resolution=8)
    for figure in (regions.plot(), view.plot()):
        assert not any(axes.get_legend() for axes in figure.axes)
        assert not figure.axes[0].collections
        assert figure.axes[-1].get_ylabel() == "output 0"


def test_a_sampled_view_keeps_a_tail_that_the_decision_needs():
    def weighted(b, z):
        return b.scale(b.transform(z, "softmax"), [1, np.e])

    view = ur.sample_view(network(weighted, 2, decision="largest"), BOX, resolution=64)
    stops = np.linspace(-2, 2, len(view.class_image))
    lead = stops[:, None] + 1 - stops[None]
    assert (view.class_image == (lead > 0))[np.abs(lead) > 1e-3].all()
