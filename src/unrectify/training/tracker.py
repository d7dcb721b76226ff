"""``Tracker``: the regions and the stability of a module, recorded while it trains."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from unrectify.domains.domain import Domain
from unrectify.empirical.complexity import check_probing
from unrectify.graph.arrays import as_numbers, as_samples, finite_rows
from unrectify.graph.network import Network
from unrectify.regions.partitioning import prepared
from unrectify.support.errors import DataError, UnrectifyError
from unrectify.support.late import late
from unrectify.support.summary import Field, Presentable, Status, Summary
from unrectify.support.torch_modes import in_plain_torch
from unrectify.training import tracker_figures as figures
from unrectify.training.tracing import Trace
from unrectify.training.tracker_figures import Figures, Series

# MLflow, the strictest of the loggers, takes no other characters in a key. "/" parts its sections.
_NOT_IN_KEYS = re.compile(r"[^\w.\- ]")


class Tracker(Presentable):
    """Records the regions and the stability of ``module``, in evaluation mode, as it trains.

    ``samples`` is a batch, or a dict of named batches such as "train" and "test". Local complexity
    is the mean number of units that change state within an ℓ∞ ``radius`` of a sample. It is seen
    at so many ``probes``, which the ``seed`` picks once for all records. ``bound`` adds a proven
    Lipschitz bound. A ``domain``, such as a small ``Slice``, adds its exact number of regions, as
    long as that is at most ``max_regions``.

    ``history`` has every record, and ``notes`` the reasons for any figure that is not finite.
    """

    @in_plain_torch
    def __init__(
        self,
        module: nn.Module,
        samples: Any,
        radius: float = 0.1,
        *,
        bound: bool = True,
        domain: Domain | None = None,
        max_regions: int = 1_000_000,
        probes: int = 32,
        seed: int = 0,
    ) -> None:
        check_probing(radius, probes, seed)
        groups = _groups(samples)
        self._trace = Trace(module, next(iter(groups.values())))
        net = self._trace.snapshot()
        if domain is not None:
            prepared(net, domain, max_regions)
        self._rows = {name: _rows(net, arguments) for name, arguments in groups.items()}
        self._probing, self._has_bound = (radius, probes, seed), bool(bound)
        self._domain, self._max_regions = domain, max_regions
        self._keys: dict[Series, str] = {}
        self._refused: set[int] = set()
        self.history: list[dict[str, float]] = []
        self.notes: list[str] = []

    plot = late(
        "views.training_plot:draw_history",
        "Draw the history, to a path if given. ``log_steps`` makes the steps' axis logarithmic.",
    )

    @property
    def series(self) -> dict[str, Series]:
        """For each key but "step", its measure, its group of samples and its layer."""
        return {key: series for series, key in self._keys.items()}

    @property
    def status(self) -> dict[str, Status]:
        """For each key but your own, whether it is exact, a proven bound or sampled."""
        return {key: s.measure.status for key, s in self.series.items() if s.measure.status}

    @in_plain_torch
    def record(self, step: float | None = None, **others: Any) -> dict[str, float]:
        """Measure the module as it is now. ``step`` is by default the number of earlier records.

        ``others`` are numbers of your own, such as a loss, to keep and plot with the rest. What
        cannot be measured, as after the weights have diverged, is NaN and gives a warning.
        """
        step = _number("step", len(self.history) if step is None else step)
        own = {Series(Field(name, name)): _number(name, value) for name, value in others.items()}
        found: dict[Series, float] = {}
        with self._noting_refusals(0):
            for number, part in enumerate(self._parts(self._trace.snapshot()), 1):
                with self._noting_refusals(number):
                    found.update(part)
        expected = [series for series in self._keys if series.measure.status]
        values = dict.fromkeys([*expected, *found, *self._totals()], math.nan) | found | own
        record = {"step": step} | {self._key(s): float(value) for s, value in values.items()}
        self.history.append(record)
        return dict(record)

    def _parts(self, net: Network) -> Iterator[Figures]:
        for group, rows in self._rows.items():
            yield figures.around_samples(net, group, rows, *self._probing)
        if self._has_bound:
            yield figures.lipschitz_bound(net)
        if self._domain is not None:
            yield figures.regions_on(net, self._domain, self._max_regions)

    def _totals(self) -> Iterator[Series]:
        """What every record holds, even if nothing has ever been measured."""
        for group in self._rows:
            yield from (
                Series(measure, group) for measure in (figures.COMPLEXITY, figures.OCCUPIED)
            )
        if self._has_bound:
            yield Series(figures.BOUND)
        if self._domain is not None:
            yield Series(figures.REGIONS)

    @contextmanager
    def _noting_refusals(self, part: int) -> Iterator[None]:
        """A figure that cannot be had is no reason to lose a training run. Each part warns once."""
        try:
            yield
        except UnrectifyError as error:
            if part not in self._refused and str(error) not in self.notes:
                self._refused.add(part)
                self.notes.append(str(error))
                message = f"Some of the tracker's figures are not finite. {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=5)

    def _key(self, series: Series) -> str:
        if series not in self._keys:
            parts = [part for part in (series.measure.key, *series[1:]) if part is not None]
            key = "/".join(_NOT_IN_KEYS.sub("_", part) for part in parts)
            key = key if series.measure.status else series.measure.key
            while key in self._keys.values():
                key += "_"
            self._keys[series] = key
        return self._keys[series]

    def summary(self) -> Summary:
        """The totals of the last record."""
        summary = Summary("Tracker", notes=list(self.notes))
        summary.add("records", "Records", len(self.history))
        if self.history:
            last = self.history[-1]
            summary.add("step", "Last step", last["step"])
            for key, (measure, group, layer) in self.series.items():
                if layer is None and key in last:
                    label = measure.label if group is None else f"{measure.label} ({group})"
                    value = None if math.isnan(last[key]) else last[key]
                    summary.add(key, label, value, measure.status, measure.side)
        return summary


def _groups(samples: Any) -> dict[str | None, tuple[np.ndarray, ...]]:
    """Each group as one batch for each argument of the module."""
    if not isinstance(samples, Mapping):
        return {None: _arguments(samples)}
    if not samples:
        raise DataError("There are no groups of samples.", remedy="Give at least one.")
    return {str(name): _arguments(batch) for name, batch in samples.items()}


def _arguments(batch: Any) -> tuple[np.ndarray, ...]:
    if isinstance(batch, torch.utils.data.DataLoader | torch.utils.data.Dataset):
        raise DataError(
            f"The samples are a {type(batch).__name__}.",
            remedy="Give one batch of inputs, such as next(iter(loader))[0].",
        )
    parts = tuple(map(as_numbers, batch if isinstance(batch, tuple) else [batch]))
    if not all(part.ndim and len(part) == len(parts[0]) > 0 for part in parts):
        raise DataError(
            "The samples are no batch, or their batches differ in length.",
            remedy="Give at least one sample, and as many for each argument of the module.",
        )
    return parts


def _rows(net: Network, arguments: tuple[np.ndarray, ...]) -> np.ndarray:
    """A copy, so that the samples stay the same whatever happens to their tensor."""
    flat = [part.reshape(len(part), -1) for part in arguments]
    batch = arguments[0] if len(arguments) == 1 else np.hstack(flat)
    return finite_rows(as_samples(batch, None, net.input_shape)[0][:]).copy()


def _number(name: str, value: Any) -> float:
    numbers = as_numbers(value, f"The values of {name}")
    if numbers.size != 1:
        raise DataError(f"{name} has {numbers.size} values.", remedy="Give one number.")
    return float(numbers.item())
