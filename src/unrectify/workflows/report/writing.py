"""One report on a network: every analysis that applies, within one time budget."""

import hashlib
import json
import math
import platform
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from unrectify.domains.domain import Domain, check_domain
from unrectify.domains.properties import Property
from unrectify.formats.onnx_import.reading import weight_files
from unrectify.graph import ops
from unrectify.graph.data_sets import data_set
from unrectify.graph.decisions.choosing import ends_in_probabilities
from unrectify.graph.network import Network, check_network
from unrectify.support.budget import UNLIMITED, Budget, Portions
from unrectify.support.errors import DataError, UnrectifyError
from unrectify.support.files import PathLike, check_distinct, expanded, replacing, writable_file
from unrectify.support.suffixes import REPORT
from unrectify.support.summary import Summary
from unrectify.support.torch_modes import in_plain_torch
from unrectify.verification.verdicts import check_decidable
from unrectify.views.page.content import Report, Section
from unrectify.workflows.report.draft import ReportDraft
from unrectify.workflows.report.plan import filled_sections, findings_of, most_telling

_MOST_CLASSES = 100  # Of a network with fewer than ten inputs for each output.
_PACKAGES = ("unrectify", "torch", "numpy", "numba", "onnx", "onnxruntime")


@in_plain_torch
def write_report(
    net: Network,
    path: PathLike = "report.html",
    samples: Any = None,
    labels: Any = None,
    *,
    domain: Domain | None = None,
    spanning: Sequence[int] = (),
    prop: Property | None = None,
    seconds: float | Budget = 30.0,
    seed: int = 0,
    title: str | None = None,
    command: str | None = None,
    files: Sequence[PathLike] = (),
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Write a report on ``net`` to ``path``: one offline HTML file, or JSON if it ends in .json.

    The census and the audit need ``samples``, and the fit and the robustness need their ``labels``
    too. ``domain`` is what is drawn, and where ranges and slopes are found. ``prop`` is decided on
    its whole box, which is also the default domain, and the result's ``holds`` is the verdict.
    ``spanning`` has the numbers of the samples that define the domain, which its picture labels.

    The analyses share about ``seconds``, and ``seed`` sets their random choices. ``title`` heads
    the page. ``command`` and the hashes of ``files`` are recorded so that it can be reproduced.
    ``progress`` is called with the heading of each section as it starts.
    """
    check_network(net)
    sources = [net.source, *weight_files(net.source)] if net.source else []
    inputs = [*sources, *map(expanded, files)]
    check_distinct(inputs, {"the report": path})
    is_json = writable_file(path, REPORT).suffix.lower() == ".json"
    portions = Portions(Budget.of(seconds))
    if portions.budget == UNLIMITED:
        raise UnrectifyError("A report shares its time among searches. Give finite seconds.")
    if prop is not None:
        check_decidable(net, prop)
    if domain is not None:
        check_domain(net, domain)
    where = f"the given {type(domain).__name__.lower()}" if domain else ""
    draft = ReportDraft(net, None, None, domain, portions, seed, prop, where)
    if samples is not None:
        draft.take(data_set(net, samples, labels))
        draft.layout = tuple(np.shape(samples)[1:])
    draft.net = _as_reported(draft)
    draft.spanning = _checked_spanning(spanning, draft)
    filled = filled_sections(draft, progress)
    hashed = [*dict.fromkeys(file.resolve() for file in inputs if file.is_file())]
    record = _provenance(hashed, seed, portions, command)
    sections = [*filled.values(), Section("reproduce", record.title, summary=record)]
    _note_the_decision_once(draft.net, sections)
    heading = title or f"What {net.source.name if net.source else 'this network'} computes"
    findings, highlight = findings_of(filled), most_telling(draft, sections)
    report = Report(heading, draft.net, findings, sections, draft.measures, draft.holds, highlight)
    text = json.dumps(report.to_json(), allow_nan=False) if is_json else report.to_html()
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return report


def _checked_spanning(spanning: Sequence[int], draft: ReportDraft) -> list[int]:
    for number in spanning:
        if number not in range(count := len(draft.samples)):
            remedy = f"Give numbers of samples, from 0 to {count - 1}."
            raise DataError(f"spanning holds {number!r:.40}.", remedy=remedy)
    return [*map(int, spanning)]


def _as_reported(draft: ReportDraft) -> Network:
    """Outputs without names take those of their classes.

    Unless the file, the user or the labels say otherwise, there are no classes where the output is
    one plain value, or an image.
    """
    net = draft.net.with_names(outputs=draft.net.output_titles)
    if not (net.decision and net.decision.assumed and draft.labels is None):
        return net
    is_value = net.output_size == 1 and not ends_in_probabilities(net.nodes)
    is_large = net.output_size > max(_MOST_CLASSES, net.input_size / 10)
    is_image = is_large and not any(isinstance(node.op, ops.Softmax) for node in net.nodes)
    return net.with_decision("none") if is_value or is_image else net


def _note_the_decision_once(net: Network, sections: Sequence[Section]) -> None:
    """Every result with classes notes an assumed decision. The page keeps the first such note."""
    for note in net.decision.notes if net.decision else ():
        noting = [one for one in sections if one.summary and note in one.summary.notes]
        for section in noting[1:]:
            section.json_only += (note,)


def _provenance(files: Sequence[Path], seed: int, limit: Portions, command: str | None) -> Summary:
    summary = Summary("To reproduce")
    summary.add("command", "Command", command or "unrectify.write_report")
    summary.add("seed", "Seed", seed)
    if limit.seconds < math.inf:
        summary.add("seconds", "Time budget in seconds", round(limit.seconds, 3))
        summary.notes.append("Searches stop on the clock, so their figures vary with the machine.")
    if limit.steps < math.inf:
        summary.add("steps", "Budget in steps", limit.steps)
    for file in files:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").hexdigest()
        summary.add(f"sha256 {file.name}", f"SHA-256 of {file.name}", digest)
    summary.add("python", "Python", platform.python_version())
    for package in _PACKAGES:
        summary.add(package, package, version(package))
    return summary
