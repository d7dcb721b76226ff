"""How often the audit flags honestly trained networks, and the same networks with spikes added.

    python benchmarks/audit_rates.py [SEED ...]

A seed takes about three minutes. Seeds 0 to 8 shaped the test for spikes, so the default is 9. Only
``flagged`` and ``score`` are read, so this also runs on an earlier version of the audit.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable

from audit_families import Case, honest, spiked

import unrectify as ur
from unrectify.support.budget import Budget

_STEPS = 40  # Enough to survey 100 samples and to trace the worst chords, on any machine.


def report(title: str, cases: Iterable[Case]) -> None:
    groups = defaultdict(list)
    for case in cases:
        result = ur.audit(case.net, case.samples, seconds=Budget(steps=_STEPS))
        for group in ("all", case.group):
            groups[group].append((result.flagged, result.score))
    print(f"\n| {title} | Flagged | Least score | Largest score |\n|---|---|---|---|")
    for group, results in groups.items():
        flags, scores = zip(*results)
        print(f"| {group} | {sum(flags)} of {len(flags)} | {min(scores):.2g} | {max(scores):.2g} |")


def main(seeds: list[int]) -> None:
    families = {seed: list(honest(seed)) for seed in seeds}
    report("Honest networks", (case for cases in families.values() for case in cases))
    report("With spikes", (case for seed in seeds for case in spiked(families[seed], seed)))


if __name__ == "__main__":
    main([int(seed) for seed in sys.argv[1:]] or [9])
