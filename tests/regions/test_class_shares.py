"""Class shares, which measure whole subtrees, against the sum over every piece of every region."""

import numpy as np
import pytest
from seeded import chain, cube, mlp_layers

import unrectify as ur
from unrectify.regions.geometry import tree


def classifier(name):
    """Its scores tie at the centre, so that every class has a share."""
    *hidden, (weight, _) = mlp_layers(name)
    at_centre = chain([*hidden, (weight, np.zeros(len(weight)))])(
        np.zeros((1, hidden[0][0].shape[1]))
    )
    return chain([*hidden, (weight, -at_centre[0])])


def maxout():
    builder, random = ur.Builder(3), np.random.default_rng(0)
    wide = builder.dense(builder.input, random.normal(size=(64, 3)), random.normal(size=64) / 4)
    pooled = builder.maximum(wide, np.arange(64).reshape(4, 16))
    weight = random.normal(size=(3, 16))
    return builder.build(builder.dense(pooled, weight - weight.mean(1, keepdims=True)))


def piece_by_piece(regions):
    def volumes(batch, cells):
        pieces = regions.class_pieces(batch, cells)
        return np.bincount(pieces.labels, pieces.cells.volumes, regions.network.output_size)

    return np.sum(regions.map_batches(volumes), axis=0) / 2**regions.domain.dimension


@pytest.mark.parametrize("run", [1 << 18, 37])
@pytest.mark.parametrize("name", ["mlp-1-64x2-3", "mlp-2-40x3-4", "mlp-4-10x2-3", "maxout"])
def test_shares_equal_the_sum_over_all_pieces(name, run, monkeypatch):
    monkeypatch.setattr(tree, "_MERGED_REGIONS", run)
    net = maxout() if name == "maxout" else classifier(name)
    regions = ur.partition(net, cube(net.input_size))
    assert (regions.class_shares > 0).sum() > 1
    np.testing.assert_allclose(regions.class_shares, piece_by_piece(regions), rtol=1e-10)


def test_one_label_merges_into_few_cells_that_fill_the_domain():
    regions = ur.partition(maxout(), cube(3))
    merged, labels = regions.tree.merged(np.full(len(regions), 7))
    assert len(regions) > 2048 and len(labels) < len(regions) / 20 and (labels == 7).all()
    assert merged.cells(slice(None)).volumes.sum() == pytest.approx(8, rel=1e-12)


def test_the_parts_of_a_stream_share_out_the_domain(tmp_path):
    net = classifier("mlp-2-40x3-4")
    ur.stream_regions(net, cube(2), tmp_path / "parts")
    shares = [part.class_shares for part in ur.read_regions(tmp_path / "parts")]
    assert len(shares) > 1
    np.testing.assert_allclose(np.sum(shares, 0), piece_by_piece(ur.partition(net, cube(2))))
