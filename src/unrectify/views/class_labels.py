"""What pictures call a decision's classes."""

from unrectify.graph.decisions.decision import Decision
from unrectify.support.encoding import printable

_LONGEST = 32
# For class 0 and class 1 of a threshold, by the direction and by which of them wins a tie.
_SIDES = {
    ("largest", "first"): "≤>",
    ("largest", "last"): "<≥",
    ("smallest", "first"): "≥<",
    ("smallest", "last"): ">≤",
}


def is_by_side(decision: Decision) -> bool:
    """Whether the classes have no better names than the two sides of a threshold."""
    return decision.threshold is not None and decision.names is None


def class_label(decision: Decision, number: int) -> str:
    if is_by_side(decision):
        side = _SIDES[decision.direction, decision.ties][number]
        return f"{side} {(decision.threshold or 0.0):.6g}"
    name = printable(decision.name_of(number))
    half = _LONGEST // 2
    return name if len(name) <= _LONGEST else f"{name[: half - 1]}…{name[-half:]}"


def class_heading(decision: Decision, outputs: int) -> str:
    """The words that go before a class's label."""
    if not is_by_side(decision):
        return "class"
    return "output" if outputs == 1 else f"output {decision.outputs[0]}"
