"""Reports that hold little but their slice, and so are quick to write."""

from unittest import mock

import unrectify as ur
from unrectify.support.budget import Budget
from unrectify.workflows.report import plan


def slice_report(net, path, *data, most_regions=20_000, **options):
    """The report's slice section. Past ``most_regions`` it is sampled, with an inset."""
    steps = [step for step in plan.STEPS if step.key in ("property", "slice")]
    with (
        mock.patch.object(plan, "STEPS", steps),
        mock.patch("unrectify.workflows.report.on_slice._REGIONS", most_regions),
    ):
        report = ur.write_report(net, path, *data, seconds=Budget(steps=20_000), **options)
    section = next(section for section in report.sections if section.key == "slice")
    assert section.reason is None, section.reason
    return report, section
