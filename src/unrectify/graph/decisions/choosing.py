"""Choosing a decision: the one that is assumed where none is stated, and the user's own."""

import numbers
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from unrectify.graph import ops
from unrectify.graph.decisions.decision import NO_CLASSES, Decision, how_to_decide
from unrectify.graph.decisions.tails import LARGEST, Line, Share, follow_one, softmax_groups, trails
from unrectify.graph.node import Node
from unrectify.support.errors import ModelError
from unrectify.support.spelling import either

DecisionSpec = Decision | str | float
MAX_CLASSES = 1 << 20


def no_classes(reason: str) -> str:
    """The note of a network that has no decision."""
    return f"{NO_CLASSES}: {reason}. {how_to_decide()}"


def assumed_decision(nodes: Sequence[Node]) -> tuple[Decision | None, tuple[str, ...]]:
    """The decision of a network that states none, or None and a note that says why.

    The largest output wins. Where a softmax covers only some outputs, only those compete.
    """
    size = nodes[-1].size
    if not 0 < size <= MAX_CLASSES:
        return None, (f"{NO_CLASSES}: it has {size:,} outputs.",)
    members, groups = _normalised(nodes)
    if groups > 1:
        return None, (no_classes(f"its outputs come from {groups:,} separate softmax groups"),)
    return _largest(nodes, members or range(size), assumed=True), ()


def chosen_decision(
    nodes: Sequence[Node], current: Decision | None, spec: DecisionSpec
) -> Decision | None:
    """What the user asks for. A direction or a threshold keeps the rest of the current rule."""
    size, choice = nodes[-1].size, _parsed(spec)
    if isinstance(choice, Decision):
        choice.check_fits(size)
        return choice
    if choice == "none":
        return None
    if current is None and size > MAX_CLASSES:
        raise ModelError(
            f"{size:,} outputs are too many to be classes.",
            remedy="Name those that compete, as in Decision(outputs=[0, 1]) in Python.",
        )
    base = current or assumed_decision(nodes)[0] or _largest(nodes, range(size))
    changes: dict[str, Any] = {"direction" if isinstance(choice, str) else "threshold": choice}
    if not isinstance(choice, str) and _are_complements(nodes, base.outputs):
        changes["outputs"] = base.outputs[1:]
    return base.replace(assumed=False, **changes)


def ends_in_probabilities(nodes: Sequence[Node]) -> bool:
    """Whether some output comes from a final sigmoid or softmax."""
    found = trails(nodes, range(min(nodes[-1].size, MAX_CLASSES)))
    return any(_gives_probabilities(node.op) for trail in found for node, _ in trail.passed)


def _parsed(spec: Any) -> DecisionSpec:
    if isinstance(spec, Decision):
        return spec
    if isinstance(spec, str) and (word := spec.strip().lower()) in ("largest", "smallest", "none"):
        return word
    if isinstance(spec, str | numbers.Real) and not isinstance(spec, bool):
        with suppress(ValueError, OverflowError):
            return float(spec)
    raise ModelError(
        f"Unknown decision {spec!r:.60}. Use 'largest', 'smallest', 'none', "
        f"{either('a Decision, ', '')}or a number as the threshold of a single output."
    )


def _gives_probabilities(op: ops.Operation) -> bool:
    return isinstance(op, ops.Softmax) or (isinstance(op, ops.Pointwise) and op.name == "sigmoid")


def _normalised(nodes: Sequence[Node]) -> tuple[list[int], int]:
    """The outputs that come from a final softmax, and how many groups they form."""
    members: list[int] = []
    groups: set[tuple[int, int]] = set()
    for trail in trails(nodes, range(nodes[-1].size)):
        for node, positions in trail.passed:
            if isinstance(node.op, ops.Softmax):
                members += trail.members.tolist()
                firsts = np.unique(softmax_groups(node, node.op, positions))
                groups.update((node.index, first) for first in firsts)
                break
    return sorted(members), len(groups)


def _largest(nodes: Sequence[Node], outputs: Sequence[int], assumed: bool = False) -> Decision:
    threshold = _even_odds(nodes, outputs[0]) if len(outputs) == 1 else None
    return Decision(tuple(outputs), threshold=threshold, assumed=assumed)


def _even_odds(nodes: Sequence[Node], output: int) -> float:
    """An output's value where a final sigmoid or softmax gives a half, or 0 if it has none."""
    after: list[Line | str] = []
    for step in follow_one(nodes, output)[1]:
        if isinstance(step, Share) or step == "sigmoid":
            is_log = isinstance(step, Share) and step.op.log
            level = torch.tensor(0.5, dtype=torch.float64, device="cpu")
            for later in reversed([*after, "log"] if is_log else after):
                if isinstance(later, str):
                    level = ops.Pointwise(later)(level)
                elif max(abs(later.slope), abs(later.offset)) < LARGEST:
                    level = float(later.slope) * level + float(later.offset)
                else:
                    return 0.0
            return float(level) if level.abs() < LARGEST else 0.0
        after.append(step)
    return 0.0


def _are_complements(nodes: Sequence[Node], outputs: Sequence[int]) -> bool:
    """Whether two outputs are 1 - p and p, so that a threshold can only mean one on p."""
    if len(outputs) != 2:
        return False
    a, (first, *rest) = follow_one(nodes, outputs[0])
    b, (second, *others) = follow_one(nodes, outputs[1])
    same_value = (a.source, a.positions[0], rest) == (b.source, b.positions[0], others)
    return same_value and first.slope == -second.slope and first.offset + second.offset == 1
