"""Which samples a picture marks, and how."""

import numpy as np
import pytest
from matplotlib.offsetbox import AnnotationBbox
from seeded import cube, mlp

import unrectify as ur
from unrectify.support.budget import Budget
from unrectify.views.marks import marks_of
from unrectify.workflows.default_domain import default_domain


def reader_of(shape, **options):
    b = ur.Builder(shape)
    weights = np.random.default_rng(0).normal(size=(3, np.prod(shape)))
    return b.build(b.dense(b.flatten(b.input), weights), **options)


def marks_through(net, samples, labels=None):
    return marks_of(net, ur.Slice.through(*samples[:3].reshape(3, -1)), samples, labels)


@pytest.mark.parametrize("layout", ["grey", "flat", "channels first", "channels last"])
def test_thumbnails_show_the_images_in_any_layout_and_normalisation(layout):
    images = np.random.default_rng(0).integers(0, 256, (5, 8, 12, 3))
    images[0, 0, :2] = [[0], [255]]
    if layout in ("grey", "flat"):
        images = images[..., :1].repeat(3, -1)
    given = {"channels first": np.moveaxis(images, -1, 1), "channels last": images}
    samples = (given.get(layout, images[..., 0]) / 255 - 0.45) / 0.22
    net = reader_of(96 if layout == "flat" else samples.shape[1:], class_names=["a", "b", "c"])
    marks = marks_through(net, samples, ["c", "a", "b", "a", "a"])
    assert [*marks.captions.values()] == [f"sample {k}\nclass {c}" for k, c in enumerate("cab")]
    np.testing.assert_array_equal([*marks.thumbnails.values()], images[:3])


def test_a_large_image_is_shrunk_and_a_table_has_none():
    random = np.random.default_rng(0)
    marks = marks_through(reader_of((3, 130, 300)), random.random((3, 3, 130, 300)))
    assert marks.thumbnails[0].shape == (44, 100, 3)
    assert not marks_through(reader_of(64), random.random((64, 64))).thumbnails


@pytest.mark.slow
def test_the_report_shows_the_images_of_a_flat_network(tmp_path):
    images, pages = np.random.default_rng(0).random((3, 8, 8)), []
    for samples in (images, images.reshape(3, 64)):
        ur.write_report(reader_of(64), tmp_path / "r.html", samples, seconds=Budget(steps=40))
        pages.append((tmp_path / "r.html").read_text(encoding="utf-8").count("data:image/png"))
    assert pages[0] == pages[1] + 3


def test_projected_samples_look_different_and_captions_stay_apart_inside_the_frame():
    samples = np.array([[0, 0, 0], [4, 0, 0], [3.9, 0.2, 0], [1, 1, 0.1], [2, 1, 9], [50, 0, 0]])
    net, domain = reader_of(3), ur.Slice.through(*samples[:3])
    assert marks_of(net, domain, samples).numbers.tolist() == [0, 1, 2, 3]
    figure = ur.partition(net, domain).plot(samples=samples, labels=[0, 1, 2, 0, 1, 2])
    figure.draw_without_rendering()
    crosses, dots = (axes := figure.axes[0]).collections
    assert (len(crosses.get_offsets()), len(dots.get_offsets())) == (2, 3)
    assert len(crosses.get_paths()[0]) != len(dots.get_paths()[0])
    boxes = [a.patch.get_window_extent() for a in axes.artists if isinstance(a, AnnotationBbox)]
    assert [box.count_overlaps(boxes) for box in boxes] == [1, 1, 1]
    assert all(axes.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_a_regressors_samples_give_their_targets():
    net = mlp("mlp-3-4x1-1").with_decision("none")
    assert marks_through(net, np.eye(3), [0.5, 1.25, 7]).captions[1] == "sample 1\ntarget 1.25"


def test_a_data_set_that_is_sorted_by_class_is_shown_whole():
    labels, net = np.repeat([0, 1, 2], 3000), mlp("mlp-2-4x1-3")
    samples = np.random.default_rng(0).random((9000, 2)) + 5 * labels[:, None]
    domain, spanning, _ = default_domain(net, samples, labels)
    marks = marks_of(net, domain, samples, labels, spanning)
    assert len(marks) == 2000 and not marks.captions and np.bincount(marks.classes).min() > 500
    assert marks_of(net, cube(2, 20), samples, labels, [8998]).captions == {
        1999: "sample 8998\nclass 2"
    }
