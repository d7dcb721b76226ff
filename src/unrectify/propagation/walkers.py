"""Tables of rules, and the walks that apply them.

An analysis carries one kind of value through the DAG. Its table has a rule for each class of
operation, and an operation takes the rule of the nearest class that it derives from.
"""

import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

from unrectify.graph.network import Network, Node
from unrectify.support.budget import Budget
from unrectify.support.errors import ModelError

Result = TypeVar("Result")
T = TypeVar("T")
Cell = TypeVar("Cell")


class MissingRuleError(ModelError):
    """An analysis has met an operation that it has no rule for."""


class Rules(Generic[Result]):
    """A rule is called as ``rule(op, node, *values)``. A key may be a union of classes."""

    def __init__(self, analysis: str, table: Mapping[Any, Callable[..., Result]]) -> None:
        self.analysis = analysis
        self._rules = {kind: table[key] for key in table for kind in typing.get_args(key) or (key,)}

    def _find(self, node: Node) -> Callable[..., Result] | None:
        return next((self._rules[k] for k in type(node.op).__mro__ if k in self._rules), None)

    def covers(self, net: Network) -> bool:
        return all(self._find(node) for node in net.nodes[1:])

    def __call__(self, node: Node, *values: Any) -> Result:
        if (rule := self._find(node)) is None:
            raise MissingRuleError(
                f"There is no rule for {node.name!r} ({node.op.label}) in {self.analysis}. Study "
                "the subgraph before that node."
            )
        return rule(node.op, node, *values)


def rule_for(kind: type, analysis: str) -> Callable[[Callable[..., T]], Rules[T]]:
    """Makes a table of one rule. It is called with a node, and refuses any other operation."""
    return lambda rule: Rules(analysis, {kind: rule})


def forward(
    net: Network,
    rules: Rules[T],
    start: T,
    visit: Callable[[Node, list[T], T], None] | None = None,
) -> T:
    """From the input's value to the output's. A rule takes a value for each input of its node.

    ``visit`` sees each node with its inputs and its result.
    """

    def step(node: Node, inputs: list[T]) -> T:
        result = rules(node, *inputs)
        if visit:
            visit(node, inputs, result)
        return result

    return net.walk(start, step)


def backward(net: Network, rules: Rules[Sequence[T]], end: T, add: Callable[[T, T], T]) -> T:
    """From the output's value to the input's. A rule gives a value for each input of its node.

    Where several nodes read a tensor, ``add`` combines what they send back to it.
    """
    live = {len(net.nodes) - 1: end}
    for node in reversed(net.nodes[1:]):
        for source, value in zip(node.inputs, rules(node, live.pop(node.index)), strict=True):
            live[source] = add(live[source], value) if source in live else value
    return live[0]


def forward_in_parts(
    net: Network,
    rules: Rules[Iterable[tuple[Cell, T]]],
    start: tuple[Cell, T],
    budget: Budget,
    restrict: Callable[[T, Cell], T] = lambda value, _: value,
) -> Iterator[tuple[Cell, T]]:
    """Like ``forward``, but a rule takes a cell first, and gives parts of it, each with a value.

    ``restrict`` carries an earlier node's value from a cell to one of its parts.
    """

    def advance(node: Node, state: tuple[Cell, dict[int, T]]) -> Iterator[Any]:
        cell, live = state
        later = [index for index in live if net.consumers[index][-1] > node.index]
        for part, value in rules(node, cell, *(live[source] for source in node.inputs)):
            yield part, {i: restrict(live[i], part) for i in later} | {node.index: value}

    for cell, live in depth_first((start[0], {0: start[1]}), net.nodes[1:], advance, budget):
        yield cell, live[len(net.nodes) - 1]


def depth_first(
    start: T, stages: Sequence[Any], advance: Callable[[Any, T], Iterator[T]], budget: Budget
) -> Iterator[T]:
    """The states that remain once each stage in turn has advanced every state to several."""
    pending = [iter([start])]
    while pending:
        if (state := next(pending[-1], None)) is None:
            pending.pop()
            continue
        budget.check()
        if len(pending) > len(stages):
            yield state
        else:
            pending.append(advance(stages[len(pending) - 1], state))
