"""One report on a network: every analysis that applies, within one time budget."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unrectify.bounds.lipschitz import lipschitz
from unrectify.bounds.stability import stability
from unrectify.empirical.audit import audit
from unrectify.empirical.census import census
from unrectify.formats.onnx_import.reading import weight_files
from unrectify.formats.runtime_check import check_against_runtime
from unrectify.graph.arrays import Rows, as_samples, finite_rows
from unrectify.graph.domains import Domain, check_domain
from unrectify.graph.labels import as_classes
from unrectify.graph.network import Network
from unrectify.graph.patterns import switching_nodes
from unrectify.graph.structure import is_piecewise_linear, levels, linear_part
from unrectify.regions.partition import Partition
from unrectify.regions.sampling import sample_view
from unrectify.regions.solving import compile_kernels, try_partition
from unrectify.support.deadline import Deadline
from unrectify.support.errors import DataError, DomainError, NotPiecewiseLinearError, UnrectifyError
from unrectify.support.files import PathLike, replacing, writable_file
from unrectify.support.summary import Status
from unrectify.views.region_plot import draw_partition
from unrectify.views.report_page import Measure, Report, Section, Statement
from unrectify.views.slice_data import exact_data, sampled_data
from unrectify.views.wording import show
from unrectify.workflows.default_domain import default_domain
from unrectify.workflows.inspection import Inspection, violations_of
from unrectify.workflows.provenance import provenance

SECONDS = 30.0
_REGIONS = 20_000  # Keeps the page under 10 MB, and quick to draw.
_STAGES = 32
_WORK_A_SECOND = 4e9  # Multiply-adds, to size what has no time budget of its own.
_GAIN_SAMPLES = 500


def write_report(
    net: Network,
    path: PathLike = "report.html",
    samples: Any = None,
    labels: Any = None,
    *,
    domain: Domain | None = None,
    seconds: float = SECONDS,
    seed: int = 0,
    title: str | None = None,
    command: str | None = None,
    files: Sequence[PathLike] = (),
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Write one offline HTML file or, if the path ends in ``.json``, its content as JSON.

    ``command`` and the hashes of ``files`` are recorded beside the model's, to reproduce it.
    """
    writable_file(path)
    writer = _Writer(net, samples, labels, domain, seconds, seed)
    steps = [
        ("check", "Check against onnxruntime", writer.check),
        ("network", "Network", writer.network),
        ("slice", "Slice", writer.slice),
        ("census", "Census", writer.census),
        ("lipschitz", "Lipschitz constant", writer.lipschitz),
        ("stability", "Stability", writer.stability),
        ("audit", "Audit", writer.audit),
    ]
    sections = [Section(key, heading) for key, heading, _ in steps]
    for section, (_, _, fill) in zip(sections, steps):
        if progress:
            progress(section.title)
        try:
            fill(section)
        except UnrectifyError as error:
            section.reason = str(error)
    sources = [net.source, *weight_files(net.source)] if net.source else []
    hashed = [*dict.fromkeys(f.resolve() for f in (*sources, *map(Path, files)) if f.is_file())]
    sections.append(
        Section("reproduce", "To reproduce", provenance(hashed, seed, seconds, command))
    )
    findings = sorted(writer.findings, key=lambda finding: not finding.is_warning)
    heading = title or f"What {net.source.name if net.source else 'this network'} computes"
    report = Report(heading, net, findings, sections, writer.measures)
    is_json = Path(path).suffix.lower() == ".json"
    text = json.dumps(report.to_json(), allow_nan=False) if is_json else report.to_html()
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return report


class _Writer:
    """Each method fills one section, and adds its findings and its measures for the graph."""

    def __init__(
        self,
        net: Network,
        samples: Any,
        labels: Any,
        domain: Domain | None,
        seconds: float,
        seed: int,
    ) -> None:
        Deadline.after(seconds)
        self.net, self.seconds, self.seed = net, seconds, seed
        self.rows: Rows | None
        self.labels: np.ndarray | None
        self.rows, self.labels = (
            (None, None) if samples is None else as_samples(samples, labels, net.input_shape)
        )
        if domain is None:
            self.domain, marked, self.where = default_domain(net, self.rows, self.labels, seed)
            self.marks = None if self.rows is None else finite_rows(self.rows[marked])
        else:
            check_domain(net, domain)
            self.domain, self.marks, self.where = domain, None, "the given domain"
        self.findings: list[Statement] = []
        self.measures: list[Measure] = []

    def _say(self, section: Section, text: str, status: Status, is_warning: bool = False) -> None:
        self.findings.append(Statement(text, status, section.key, is_warning))

    def _affordable(self, share: float) -> int:
        """How many samples can be evaluated in a share of the time."""
        return max(2, int(share * self.seconds * _WORK_A_SECOND / self.net.cost))

    def _subset(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Some samples at random, and their numbers."""
        if self.rows is None:
            raise DataError("This analysis needs samples. Give them with --data.")
        chosen = np.sort(np.random.default_rng(self.seed).permutation(len(self.rows))[:count])
        return self.rows[chosen], chosen

    def check(self, section: Section) -> None:
        check = check_against_runtime(
            self.net, seed=self.seed, inputs=min(8, self._affordable(0.02))
        )
        section.summary = check.summary()
        verb = "agrees with" if check.agrees else "does NOT agree with"
        text = (
            f"As loaded, the network {verb} onnxruntime: the largest difference is "
            f"{check.difference:.2g}."
        )
        self._say(section, text, Status.SAMPLED, not check.agrees)

    def network(self, section: Section) -> None:
        net = self.net
        section.summary = Inspection(net, violations_of(net), None, ()).summary()
        kind = "is piecewise linear" if is_piecewise_linear(net) else "has smooth parts"
        units = sum(node.size for node in switching_nodes(net))
        text = (
            f"It maps {net.input_size:,} inputs to {net.output_size:,} outputs in "
            f"{levels(net)[-1]} levels, {kind}, and has {units:,} units that switch."
        )
        self._say(section, text, Status.EXACT)

    def slice(self, section: Section) -> None:
        if self.domain.dimension > 2:
            raise DomainError(
                "A picture has one or two dimensions. Use `unrectify regions` for this box."
            )
        budget, regions = min(_REGIONS, max(200, self._affordable(0.1))), None
        try:
            linear, note = linear_part(self.net)
            compile_kernels()
            regions = try_partition(
                linear, self.domain, Deadline.after(0.12 * self.seconds), budget
            )
            why = f"The domain has too many regions for this page, which draws up to {budget:,}."
        except NotPiecewiseLinearError as error:
            why = str(error).split(". ")[0] + "."
        if regions:
            section.summary = regions.summary()
            section.summary.notes += [note] if note else []
            section.slices.append(self._exact_slice(regions, self.marks))
            section.figures += (
                [draw_partition(regions, samples=self.marks)] if self.domain.dimension == 1 else []
            )
            text = (
                f"On {self.where} it has {len(regions):,} linear regions, with "
                f"{regions.distinct_maps:,} distinct affine maps."
            )
            self._say(section, text, Status.EXACT)
        else:
            view = sample_view(self.net, self.domain, 0.22 * self.seconds, budget)
            section.summary = view.summary()
            section.summary.notes.append(why)
            section.slices.append(sampled_data(view, self.marks))
            self._say(section, f"The picture of {self.where} is sampled. {why}", Status.SAMPLED)
            if view.inset:
                section.slices.append(self._exact_slice(view.inset, None))
                text = (
                    f"Its centre, {view.inset_scale:.2g} as wide, holds {len(view.inset):,} linear "
                    "regions."
                )
                self._say(section, text, Status.EXACT)
        section.summary.add("where", "Chosen as", self.where)

    def _exact_slice(self, regions: Partition, marks: np.ndarray | None) -> dict[str, Any]:
        nodes = switching_nodes(regions.network)
        coarser = {}
        if len(regions) <= self._affordable(0.3):
            keyed = census(regions.network, regions.domain.points(regions.centres), diameters=False)
            coarser = {node.name: keyed.region_ids(node.index) for node in nodes}
        counts = {name: int(ids.max()) + 1 for name, ids in coarser.items()}
        self.measures += [Measure("Regions on the slice", Status.EXACT, counts)] if counts else []
        picks: Any = (
            np.unique(np.linspace(0, len(nodes) - 1, _STAGES).round().astype(int))
            if coarser
            else []
        )
        return exact_data(regions, {nodes[i].name: coarser[nodes[i].name] for i in picks}, marks)

    def census(self, section: Section) -> None:
        rows, chosen = self._subset(min(self._affordable(0.1), (1 << 26) // self.net.input_size))
        labels, notes = None, list[str]()
        if self.labels is not None:
            try:
                classes, notes = as_classes(self.labels, self.net.output_size)
                labels = classes[chosen]
            except DataError as error:
                notes = [f"The labels were left out. {error}"]
        result = census(self.net, rows, labels)
        section.summary, section.figures = result.summary(), [result.plot()]
        section.summary.notes += notes
        if self.rows is not None and len(rows) < len(self.rows):
            section.summary.notes.append(
                f"To save time, these are {len(rows):,} of the {len(self.rows):,} samples, chosen "
                "at random."
            )
        if result.accuracy is not None:
            is_poor = result.accuracy < 1.5 / max(2, self.net.output_size)
            hint = " That is near chance: check the preprocessing." if is_poor else ""
            self._say(
                section,
                f"It classifies {result.accuracy:.2%} of {len(rows):,} samples correctly.{hint}",
                Status.EXACT,
                is_poor,
            )
        last, dead = (
            result.rows[-1],
            {row.name: row.dead for row in result.rows if row.dead is not None},
        )
        text = (
            f"The {len(rows):,} samples occupy {last.regions:,} regions, and "
            f"{sum(dead.values()):,} units are dead on all of them."
        )
        self._say(section, text, Status.EXACT)
        self.measures.append(
            Measure(
                "Regions that samples occupy",
                Status.EXACT,
                {r.name: r.regions for r in result.rows},
            )
        )
        self.measures.append(Measure("Dead units", Status.EXACT, dead))

    def lipschitz(self, section: Section) -> None:
        bracket = lipschitz(self.net, seconds=0.25 * self.seconds)
        section.summary, lower = bracket.summary(), show(bracket.lower, -1)
        if bracket.upper == math.inf:
            text = (
                f"No global Lipschitz bound exists through {bracket.obstacle!r}. Two inputs show a "
                f"gain of {lower}."
            )
            self._say(section, text, Status.SAMPLED)
        elif bracket.exact:
            self._say(
                section, f"Its ℓ2 Lipschitz constant is {show(bracket.upper, 1)}.", Status.EXACT
            )
        else:
            text = (
                f"The output moves at most {show(bracket.upper, 1)} times as far as the input, in "
                f"ℓ2. Two inputs show {lower}."
            )
            self._say(section, text, Status.PROVEN)

    def stability(self, section: Section) -> None:
        rows = (
            None
            if self.rows is None
            else self._subset(min(_GAIN_SAMPLES, self._affordable(0.003)))[0]
        )
        has_pairs = rows is not None and (rows != rows[0]).any()
        result = stability(self.net, rows if has_pairs else None, 0.12 * self.seconds)
        section.summary = result.summary()
        section.summary.notes += (
            [f"Gains are over the pairs of {len(rows):,} samples."]
            if has_pairs and rows is not None
            else []
        )
        met = sum(level.holds for level in result.levels)
        text = f"The stability condition is shown to hold at {met} of {len(result.levels)} levels"
        self._say(
            section,
            text
            + (f", and at all from level {result.stable_from} on." if result.stable_from else "."),
            Status.PROVEN,
        )
        by_node = {
            n.name: result.levels[level - 1]
            for n, level in zip(self.net.nodes, levels(self.net))
            if level
        }
        for label, key in (
            ("Lipschitz bound of the level", "per_arc"),
            ("Level sum", "spectral_sum"),
        ):
            self.measures.append(
                Measure(label, Status.PROVEN, {n: getattr(row, key) for n, row in by_node.items()})
            )

    def audit(self, section: Section) -> None:
        self._subset(1)
        result = audit(
            self.net, self.rows, self.labels, seconds=0.25 * self.seconds, seed=self.seed
        )
        section.summary, section.figures = result.summary(), [result.plot()]
        text = (
            f"{result.verdict} (score {result.score:.3g}, on {result.covered:,} of "
            f"{result.samples:,} samples)."
        )
        self._say(section, text, Status.SAMPLED, result.flagged)
