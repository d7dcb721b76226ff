"""Patches against the same generators as dense tensors."""

import numpy as np
import pytest
import torch
from conv_dags import LOCAL, STEPS, conv_dag, strided

from unrectify.graph import ops
from unrectify.propagation.patches import convolution, patches
from unrectify.propagation.patches.layout import Layout
from unrectify.propagation.patches.linear import picked, pushed
from unrectify.propagation.patches.patches import Patches

EACH = 6  # New generators at each switching node.


def unlimited(values):
    pass


def as_matrix(x, generators):
    assert len((x.sites * generators + x.generators).unique()) == len(x)
    tables = torch.zeros(generators, x.layout.sites, x.layout.channels, dtype=torch.float64)
    tables[x.generators, x.sites] = x.values
    return torch.stack([x.layout.flat(table) for table in tables])


def walk(net, seed, reserve=unlimited):
    """Each node with its patches and their dense matrix. Slopes and leaders are random."""
    random, seen = np.random.default_rng(seed), []
    total = EACH * sum(isinstance(node.op, ops.Switching) for node in net.nodes)
    unused = list(torch.arange(total).split(EACH))

    def rule(node, inputs):
        op, (x, dense) = node.op, inputs[0]
        if isinstance(op, ops.Linear):
            sources = [net.nodes[source].shape for source in node.inputs]
            x = pushed(op, [own for own, _ in inputs], sources, node.shape, reserve)
            dense = op.linear(*(own.reshape(-1, *s) for (_, own), s in zip(inputs, sources)))
        else:
            if isinstance(op, ops.Max):
                choice = torch.tensor(random.integers(len(op.index), size=(1, *node.shape)))
                leaders = op.index.gather(0, choice)[0]
                x, slopes = picked(x, leaders, reserve, op.index[0]), None
                dense = dense[:, leaders.flatten()]
            else:
                slopes = torch.tensor(random.choice([0, 0, 1, -0.5], node.size))
                dense = dense * slopes
            new, units = unused.pop(0), torch.tensor(random.integers(node.size, size=EACH))
            jumps = torch.tensor(random.normal(size=EACH))
            x, dense[new, units] = x.extended(slopes, new, units, jumps), jumps
        seen.append((node, x, dense.flatten(1)))
        return seen[-1][1:]

    start = Patches.none(Layout.dense(2), torch.device("cpu"))
    net.walk((start, torch.zeros(total, 2, dtype=torch.float64)), rule)
    return seen


@pytest.mark.parametrize("seed", range(3 * len(STEPS)))
def test_patches_equal_dense_generators(seed, monkeypatch):
    if seed % 3 == 0:  # As in a large network, entries come in many chunks, and sites are crowded.
        monkeypatch.setattr(patches, "CACHE_VALUES", 256)
        monkeypatch.setattr(convolution, "_CROWDED", 3)
        monkeypatch.setattr(convolution, "_CROWDED_PRODUCTS", 0)
    random = np.random.default_rng(seed)
    for node, x, dense in walk(conv_dag(seed), seed):
        np.testing.assert_allclose(as_matrix(x, len(dense)), dense, atol=1e-13, err_msg=node.name)
        halves = torch.tensor(random.random(len(dense)))
        np.testing.assert_allclose(
            x.span(halves), [halves @ dense, halves @ dense.abs()], atol=1e-13
        )
        units = torch.tensor(random.integers(node.size, size=5))
        generators, weights = x.columns(units)
        columns = dense.new_zeros(len(dense), len(units)).index_copy(0, generators, weights)
        np.testing.assert_allclose(columns, dense[:, units], atol=1e-13)


@pytest.mark.parametrize("step", LOCAL)
def test_patches_stay_small(step):
    net = conv_dag(0, [step], (24, 24))
    for node, x, dense in walk(net, 0)[2:-1]:
        assert x.values.numel() < 0.06 * dense.numel(), node.name


def test_storage_is_announced_before_it_is_taken():
    announced = []
    seen = walk(conv_dag(1, [strided], (8, 8)), 1, announced.append)
    for node, x, _ in seen:
        if isinstance(node.op, ops.Conv) and len(x):
            assert x.values.numel() in announced
    assert announced
