"""Tables of regions, read back without the product."""

import csv
import json

import duckdb
import numpy as np
import pytest
from scipy.io import loadmat
from scipy.optimize import linprog, nnls
from seeded import chain, cube, mlp

import unrectify as ur
from unrectify.cli.app import run

DOMAINS = [
    cube(3),
    ur.Box([-1, 0.5, 2], [3, 0.5, 2.25]),
    ur.Slice([0, 0, 0.2], [1, 0, 0], [1, 2, 1]),
    ur.Segment([-1, 0, 2], [1, 1, -1]),
]


def read_table(path):
    if path.suffix == ".json":
        table = json.loads(path.read_text())
        return [[np.array(x) for x in table[key]] for key in "AbCd"], table
    table = loadmat(path)
    cells = [list(table[key][:, 0]) for key in "AbCd"]
    assert all(column.shape[1] == 1 for column in cells[1] + cells[3])
    return cells, table


@pytest.mark.parametrize("suffix", [".mat", ".json"])
@pytest.mark.parametrize("domain", [*DOMAINS, ur.Everywhere(3)], ids=repr)
def test_the_affine_table_reproduces_the_network(domain, suffix, tmp_path):
    net, path = mlp("mlp-3-6x2-2"), tmp_path / f"table{suffix}"
    ur.partition(net, domain).export(path)
    cells, table = read_table(path)
    sampled = domain if domain.is_bounded else cube(3, 50)
    x = sampled.from_unit(sampled.first_cell.sample(300, 0))
    outputs, counts = np.zeros((300, 2)), np.zeros(300)
    for a, b, c, d in zip(*cells):
        is_inside = (x @ a.T <= b.ravel()).all(1)
        outputs[is_inside], counts = x[is_inside] @ c.T + d.ravel(), counts + is_inside
    inputs = np.ravel(table["origin"]) + x @ np.transpose(table["directions"])
    assert (counts == 1).all()
    np.testing.assert_allclose(outputs, net(inputs), atol=1e-12)


def test_no_row_is_redundant_even_where_units_coincide():
    weight = [[1.0, 0], [2, 0], [-1, 0], [1, 1], [1, -1], [0, 1], [1, 1]]
    regions = ur.partition(
        chain([(weight, [0, 0, 0, 0, 0, 1, 2]), (np.ones((1, 7)), [0])]), cube(2)
    )
    normals, offsets, starts = regions.halfspaces
    assert np.diff(starts).tolist() == regions.to_frame()["facets"].tolist() == [3] * 6
    for a, b in zip(np.split(normals, starts[1:-1]), np.split(offsets, starts[1:-1])):
        for row in range(len(a)):
            loosened = b + (np.arange(len(a)) == row)
            assert -linprog(-a[row], a, loosened, bounds=(None, None)).fun > b[row] + 1e-6


@pytest.mark.parametrize("domain", DOMAINS, ids=repr)
def test_the_distance_is_that_to_the_nearest_polytope_of_another_class(domain):
    net = mlp("mlp-3-4x2-3")
    spread = net(domain.inputs_at(domain.first_cell.sample(99, 0)))
    builder = ur.Builder(3)
    net = builder.build(builder.scale(builder.series(builder.input, net), 1, -np.median(spread, 0)))
    frame = ur.partition(net, domain).to_frame()
    centres = domain.points(frame.filter(like="centre_").to_numpy())
    assert frame["class"].tolist() == net(centres).argmax(1).tolist() and frame["mixed"].any()
    polytopes = [
        (number, domain.points(own.vertices))
        for number in range(3)
        for own in ur.preimage(net, domain, number)
    ]

    def distance(point, vertices):
        moves = (vertices - point).T
        weights = nnls(np.vstack([moves, np.ones(len(vertices))]), np.eye(4)[3])[0]
        return np.linalg.norm(moves @ weights / weights.sum())

    for centre, own, found in list(zip(centres, frame["class"], frame["boundary_distance"]))[:12]:
        nearest = min(distance(centre, corners) for other, corners in polytopes if other != own)
        assert found == pytest.approx(nearest, rel=1e-7)


def test_a_slice_has_its_area_in_input_units():
    plane = ur.Slice([0, 0, 0], [3, 0, 0], [1, 0, 5])
    regions = ur.partition(mlp("mlp-3-6x2-1"), plane)
    frame, facts = regions.to_frame("polars"), regions.summary().to_json()
    assert (frame["volume"].sum(), frame["input_volume"].sum()) == pytest.approx((4, 60))
    assert (facts["volume"], facts["input_volume"]) == pytest.approx((4, 60))
    assert regions[0].input_volume == pytest.approx(15 * regions[0].volume)
    assert ur.Segment([0, 0], [3, 4]).input_volume == pytest.approx(5)


def test_flat_files_hold_the_frame_and_names_stay_text(tmp_path):
    net = chain([([[1.0, 0], [-1, 0]], [0, 0]), ([[2.0, 0], [0, 1]], [0, 0])])
    regions = ur.partition(net.with_decision("largest", ["=1+1", 'a,"b"']), cube(2))
    regions.export(tmp_path / "t.csv")
    regions.export(tmp_path / "t.parquet")
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["class"])
    assert [(r["class_name"], r["slope"], r["boundary_distance"], r["mixed"]) for r in rows] == [
        ("'=1+1", "2.0", "0.5", "False"),
        ('a,"b"', "1.0", "0.5", "False"),
    ]
    stored = duckdb.read_parquet(str(tmp_path / "t.parquet")).fetchall()
    assert stored == list(regions.to_frame().itertuples(index=False, name=None))
    assert "boundary_distance" not in regions.to_frame(distances=False)
    for name in ("t.xlsx", "t"):
        with pytest.raises(ur.UnrectifyError, match=r"End it in \.csv"):
            regions.export(tmp_path / name)


def test_a_regressor_has_no_class_and_one_class_no_boundary():
    net = mlp("mlp-2-6x2-1")
    assert "class" not in ur.partition(net.with_decision("none"), cube(2)).to_frame()
    assert np.isinf(
        ur.partition(net.with_decision(1e3), cube(2)).to_frame()["boundary_distance"]
    ).all()


def test_the_command_exports_regions_and_classes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ur.save(net := chain([([[1.0, 1], [-1, 0]], [0, 0]), (np.eye(2), [0, 0.1])]), "net.onnx")
    assert run(["regions", "net.onnx", "--export", "all.csv"]) == 0
    assert len((tmp_path / "all.csv").read_text().splitlines()) == 5
    capsys.readouterr()
    assert run(["regions", "net.onnx", "--class", "0", "--export", "one.mat", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["share"] == pytest.approx(ur.partition(net, cube(2)).class_shares[0])
    assert len(loadmat("one.mat")["A"]) == result["polytopes"]
    for flags in (["--export", "net.onnx"], ["--class", "0", "--count"], ["--class", "5"]):
        assert run(["regions", "net.onnx", *flags]) == 2
