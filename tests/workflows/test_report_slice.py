"""What the report's slice draws, and what it says."""

import json

import numpy as np
import pytest
from seeded import chain, cube, mlp
from slice_reports import slice_report

import unrectify as ur
from unrectify.views.page.slice_wording import percentage


def said(section):
    return " ".join(statement.text for statement in section.statements)


def test_shares_are_those_of_the_area(tmp_path):
    net = chain([(np.eye(2), np.zeros(2)), (np.array([[1.0, 0], [0, 0]]), np.array([0, 0.5]))])
    net = net.with_decision("largest", ["far", "near"])
    _, section = slice_report(net, tmp_path / "r.json")
    assert "gives class near on 75% of the area and class far on 25%." in said(section)
    assert "4 linear regions there, with 2 distinct functions among them" in said(section)


def test_a_small_share_is_not_rounded_away():
    words = [*map(percentage, (1e-7, 0.012, 0.5, 0.996, 1 - 1e-7, 1))]
    assert words == ["under 0.1%", "1.2%", "50%", "99.6%", "over 99.9%", "100%"]


def test_a_regressor_has_a_range_and_no_classes(tmp_path):
    net = chain([(np.eye(2), np.zeros(2)), (np.array([[3.0, -1]]), np.array([0.5]))])
    report, section = slice_report(net.with_names(outputs=["price"]), tmp_path / "r.html")
    (picture,) = section.slices
    assert "price runs from -0.5 to 3.5." in said(section)
    assert "class" not in json.dumps(
        [report.to_json()["slice"], picture.caption, picture.colourings]
    )


@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_values_before_an_output_activation_are_called_so(tmp_path, activation):
    builder = ur.Builder(2)
    net = builder.build(
        builder.transform(builder.series(builder.input, mlp("mlp-2-4x1-1")), activation)
    )
    _, section = slice_report(net, tmp_path / "r.json")
    assert "before the output activation" in section.statements[0].text
    assert "before the output activation" in section.slices[0].caption


def test_a_thin_box_is_stretched_and_says_so(tmp_path):
    _, section = slice_report(
        mlp("mlp-2-4x1-3"), tmp_path / "r.json", domain=ur.Box([0, 0], [500, 2])
    )
    (picture,) = section.slices
    assert picture.ratio == 1 and "500 long along x0 and 2 along x1" in picture.caption


def test_a_count_of_the_inset_alone_says_so(tmp_path):
    net = mlp("mlp-2-32x2-3")
    report, section = slice_report(net, tmp_path / "r.json", most_regions=300)
    (measure,), facts = report.measures, section.summary.to_json()
    assert "inset only" in measure.label and max(measure.values.values()) == facts["inset_regions"]
    assert facts["inset_regions"] == ur.count_regions(net, cube(2, facts["inset_scale"]))


def test_an_inset_that_covers_everything_is_the_picture(tmp_path, monkeypatch):
    monkeypatch.setattr("unrectify.workflows.report.on_slice._EXACT_SHARE", 0)
    net = mlp("mlp-2-8x2-3")
    _, section = slice_report(net, tmp_path / "r.json")
    (picture,) = section.slices
    assert picture.title.startswith(f"{ur.count_regions(net, cube(2))} linear regions")


@pytest.fixture(scope="module")
def uneven():
    """Of four inputs, the second and the fourth move the output most."""
    return chain([(np.diag([1.0, 5, 2, 9]), np.full(4, 20.0)), (np.ones((1, 4)), np.zeros(1))])


def test_a_box_is_cut_through_the_counterexample_along_its_strongest_axes(uneven, tmp_path):
    prop = ur.Property.requires(uneven, cube(4), "y0 < 96.5")
    _, section = slice_report(uneven, tmp_path / "r.json", prop=prop)
    assert "along x1 and x3 through the counterexample" in said(section)
    (pin,), (row,) = section.slices[0].pins, section.summary.to_json()["outputs"]
    assert pin.is_counterexample and (pin.point > 0.85).all() and row["upper"] >= 96.5


def test_of_several_boxes_the_violated_one_is_drawn(uneven, tmp_path):
    prop = ur.Property.requires(uneven, [cube(4, 0.1), ur.Box([1] * 4, [2] * 4)], "y0 < 96.5")
    _, section = slice_report(uneven, tmp_path / "r.json", prop=prop)
    (picture,) = section.slices
    assert "the property's box 1" in picture.title and picture.pins[0].is_counterexample
    assert [axis["middle"] for axis in picture.data["axes"]] == [1.5, 1.5]


def test_a_cross_section_passes_through_no_counterexample_outside_it(uneven, tmp_path):
    prop = ur.Property.requires(uneven, cube(4), "y0 < 96.5")
    report, section = slice_report(uneven, tmp_path / "r.json", domain=cube(4, 0.5), prop=prop)
    assert report.holds is False and "through its centre" in said(section)


def test_an_axis_counts_with_its_width(uneven, tmp_path):
    box = ur.Box([-10, -1, -1, -1], [10, 1, 3, 1])
    _, section = slice_report(uneven, tmp_path / "r.json", domain=box)
    assert "along x0 and x3 through its centre, output 0 runs from 63 to 101." in said(section)
    assert not section.slices[0].pins


def test_a_slice_of_three_dimensions_is_cut_too(uneven, tmp_path):
    _, section = slice_report(uneven, tmp_path / "r.json", domain=ur.Slice([0] * 4, *np.eye(4)[1:]))
    assert "through its centre, output 0 runs from 66 to 94." in said(section)


def test_a_polytope_is_outlined_in_a_box_around_its_cut(uneven, tmp_path):
    simplex = ur.Polytope(np.vstack([-np.eye(4), np.ones(4)]), [0, 0, 0, 0, 1])
    _, section = slice_report(uneven, tmp_path / "r.json", domain=simplex)
    assert "a box around the cross-section" in said(section)
    corners = np.round(section.slices[0].data["outline"], 1).tolist()
    assert sorted(corners) == [[-1, -1], [-1, 1], [1, -1]]


def test_a_counterexample_off_the_picture_is_not_marked(uneven, tmp_path):
    prop = ur.Property.requires(uneven, cube(4), "y0 < 96.5")
    plane = ur.Box([0, -1, 0, -1], [0, 1, 0, 1])
    report, section = slice_report(uneven, tmp_path / "r.json", domain=plane, prop=prop)
    assert report.holds is False and not section.slices[0].pins


def test_spanning_samples_are_labelled_however_late_they_come(tmp_path):
    x, chosen = np.random.default_rng(0).normal(size=(3000, 9)), [2999, 5, 2500]
    plane = ur.Slice.through(*x[chosen])
    _, section = slice_report(
        mlp("mlp-9-4x1-3"), tmp_path / "r.json", x, domain=plane, spanning=chosen
    )
    names = [pin.lines[0] for pin in section.slices[0].pins]
    assert names == ["sample 5", "sample 2500", "sample 2999"]
    assert "the plane through the samples 2999, 5 and 2500" in said(section)


def test_a_spanning_sample_must_exist(tmp_path):
    with pytest.raises(ur.DataError, match=r"spanning holds 2.* from 0 to 1"):
        slice_report(mlp("mlp-2-4x1-3"), tmp_path / "r.json", np.eye(2), spanning=[0, 2])


def test_a_graph_has_room_for_its_samples_at_their_targets(tmp_path):
    net = chain([(np.ones((1, 1)), np.zeros(1))])
    _, section = slice_report(net, tmp_path / "r.json", [[0.0], [1.0], [2.0]], [0.1, 7.5, 1.9])
    data = section.slices[0].data
    heights = np.array([dot["point"][1] for dot in data["dots"]])
    up = data["axes"][1]
    np.testing.assert_allclose(up["middle"] + up["half"] * heights, [0.1, 7.5, 1.9], atol=1e-5)


def test_of_many_classes_no_two_in_the_legend_share_a_colour(tmp_path):
    angles = np.linspace(0, 2 * np.pi, 30, endpoint=False)
    net = chain([(np.column_stack([np.cos(angles), np.sin(angles)]), np.zeros(30))])
    _, section = slice_report(net, tmp_path / "r.json")
    keys = [key for key in section.slices[0].keys if key.kind == "class"]
    assert len({key.colour for key in keys}) == len(keys) == 21
    assert keys[-1].text.startswith("10 more")
