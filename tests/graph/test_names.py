"""Names of inputs and outputs: which are accepted, and which operations keep them."""

import numpy as np
import pytest

import unrectify as ur
from unrectify.graph.names import distinct

INPUTS, OUTPUTS = ("petal width", "größe"), ("low", "high")


@pytest.fixture(scope="module")
def net():
    return ur.zoo.example1().with_names(INPUTS, OUTPUTS)


def test_values_without_names_are_numbered(net):
    bare = net.with_names((), ())
    assert (bare.input_names, bare.output_names) == (None, None)
    assert (bare.input_name(1), bare.output_name(0)) == ("x1", "y0")
    assert (net.input_name(1), net.output_name(0)) == ("größe", "low")


def test_names_come_from_any_list_and_leave_the_other_side_alone(net):
    renamed = net.with_names(np.array(["a", "b"]))
    assert (renamed.input_names, renamed.output_names) == (("a", "b"), OUTPUTS)
    assert net.with_names(outputs=range(2)).output_names == ("0", "1")
    assert ur.zoo.hat(0.5, 0.1).with_names(outputs="price").output_names == ("price",)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a"], "has 2 inputs, but the names are 1"),
        ("ab", "has 2 inputs, but the names are 1"),
        (["a", "a"], "2 inputs are named 'a'"),
        (["a", " "], "cannot be named ' '"),
        (["a", None], "cannot be named None"),
        (["a", "\ud800"], "cannot be named"),
        ({"a", "b"}, "must be a list"),
        (3, "must be a list"),
    ],
)
def test_bad_names_are_refused(net, names, message):
    with pytest.raises(ur.ModelError, match=message):
        net.with_names(names)


def test_rewrites_keep_the_names(net):
    for same in ur.to_relu(net), ur.subgraph(net), net.with_decision("none"), ur.stabilize(net):
        assert (same.input_names, same.output_names) == (INPUTS, OUTPUTS)


def test_a_part_keeps_the_names_of_its_own_outputs(net):
    assert ur.subgraph(net, outputs=[1, 0, 1]).output_names == ("high", "low", "high (2)")
    inner = ur.subgraph(net, 1)
    assert (inner.input_names, inner.output_names) == (INPUTS, None)


def test_a_copy_never_takes_the_name_of_another():
    assert distinct(["a", "a", "a (2)", "b"], taken=["b"]) == ("a", "a (3)", "a (2)", "b (2)")
