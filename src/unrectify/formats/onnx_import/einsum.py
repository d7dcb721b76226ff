"""Einsum, as rearrangements, sums and matrix products."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from unrectify.formats.onnx_import.arithmetic import matmul, reshaped, sum_over
from unrectify.formats.onnx_import.registry import Site, lowers
from unrectify.graph.draft import Operand, Value, check_size

# An operand, with one label for each axis.
Term = tuple[Operand, list[str]]


@lowers("Einsum")
def einsum(site: Site, *operands: Operand, equation: str) -> Operand:
    inputs, output = _parsed(equation.replace(" ", ""), [x.ndim for x in operands])
    lengths: dict[str, int] = {}
    for x, labels in zip(operands, inputs):
        for label, length in zip(labels, x.shape, strict=True):
            (lengths[label],) = np.broadcast_shapes(lengths.get(label, 1), length)
    terms = [_distinct(site, term, lengths) for term in zip(operands, inputs)]
    result = terms[0]
    for done, term in enumerate(terms[1:], 2):
        wanted = {*output, *(label for labels in inputs[done:] for label in labels)}
        result = _contracted(site, result, term, wanted, lengths)
    return _grouped(site, result, [[label] for label in output], lengths)


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of the inputs and the output. An ellipsis becomes numbers, from its end."""

    def labels(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(map(str, range(-hidden, 0)) if dots else ()), *after]

    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    hidden = [rank - len(t.replace("...", "")) for t, rank in zip(terms, ranks, strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return [*map(labels, terms, hidden)], labels(right, max(hidden))


def _moved(site: Site, x: Operand, move: Callable[[np.ndarray], np.ndarray]) -> Operand:
    return site.draft.gather(x, move(x.positions())) if isinstance(x, Value) else move(x)


def _distinct(site: Site, term: Term, lengths: dict[str, int]) -> Term:
    """Broadcast the axes of length 1, and take the diagonal where a label repeats."""
    x, labels = term
    shape, kept = [lengths[label] for label in labels], list(dict.fromkeys(labels))
    check_size(shape)
    numbers, diagonal = [kept.index(label) for label in labels], list(range(len(kept)))
    return _moved(site, x, lambda a: np.einsum(np.broadcast_to(a, shape), numbers, diagonal)), kept


def _grouped(site: Site, term: Term, groups: list[list[str]], lengths: dict[str, int]) -> Operand:
    """One axis for each group of labels. All other labels are summed over."""
    x, labels = term
    order = [labels.index(label) for group in groups for label in group]
    summed = [axis for axis in range(x.ndim) if axis not in order]
    if summed and isinstance(x, Value):
        x = sum_over(site, x, summed)
    elif isinstance(x, np.ndarray):
        x = x.sum(tuple(summed), np.float64, keepdims=True)
    shape = [math.prod(lengths[label] for label in group) for group in groups]
    return _moved(site, x, lambda a: a.transpose(order + summed).reshape(shape))


def _contracted(site: Site, a: Term, b: Term, wanted: set[str], lengths: dict[str, int]) -> Term:
    stack = [label for label in a[1] if label in b[1] and label in wanted]
    inner = [label for label in a[1] if label in b[1] and label not in wanted]
    rows, columns = ([c for c in t[1] if c in wanted and c not in stack] for t in (a, b))
    labels = stack + rows + columns
    shape = [lengths[label] for label in labels]
    check_size(shape)
    left = _grouped(site, a, [stack, rows, inner], lengths)
    right = _grouped(site, b, [stack, inner, columns], lengths)
    return reshaped(site, matmul(site, left, right), shape), labels
