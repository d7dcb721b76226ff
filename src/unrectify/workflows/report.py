"""One report on a network: every analysis that applies, within one time budget."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from unrectify.formats.onnx_import.reading import weight_files
from unrectify.graph.arrays import as_samples
from unrectify.graph.domains import Domain, check_domain
from unrectify.graph.network import Network, check_network
from unrectify.support.deadline import Deadline
from unrectify.support.errors import UnrectifyError
from unrectify.support.files import PathLike, replacing, writable_file
from unrectify.views.report_page import Report, Section
from unrectify.workflows import report_sections
from unrectify.workflows.provenance import provenance
from unrectify.workflows.report_draft import ReportDraft
from unrectify.workflows.report_slice import slice_section

SECONDS = 30.0
_SECTIONS = (
    ("check", "Check against onnxruntime", report_sections.check_section),
    ("network", "Network", report_sections.network_section),
    ("slice", "Slice", slice_section),
    ("census", "Census", report_sections.census_section),
    ("lipschitz", "Lipschitz constant", report_sections.lipschitz_section),
    ("stability", "Stability", report_sections.stability_section),
    ("audit", "Audit", report_sections.audit_section),
)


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
    check_network(net)
    writable_file(path, inputs=[net.source, *files])
    Deadline.after(seconds)
    if domain is not None:
        check_domain(net, domain)
    rows, tags = (None, None) if samples is None else as_samples(samples, labels, net.input_shape)
    draft, sections = ReportDraft(net, rows, tags, domain, seconds, seed), []
    for key, heading, fill in _SECTIONS:
        sections.append(section := Section(key, heading))
        if progress:
            progress(heading)
        try:
            fill(draft, section)
        except UnrectifyError as error:
            section.reason = str(error)
    sources = [net.source, *weight_files(net.source)] if net.source else []
    hashed = [*dict.fromkeys(f.resolve() for f in (*sources, *map(Path, files)) if f.is_file())]
    sections.append(
        Section("reproduce", "To reproduce", provenance(hashed, seed, seconds, command))
    )
    findings = sorted(draft.findings, key=lambda finding: not finding.is_warning)
    heading = title or f"What {net.source.name if net.source else 'this network'} computes"
    report = Report(heading, net, findings, sections, draft.measures)
    is_json = Path(path).suffix.lower() == ".json"
    text = json.dumps(report.to_json(), allow_nan=False) if is_json else report.to_html()
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return report
