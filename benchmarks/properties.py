"""Decide sets of competition instances in one process, and check every answer.

    python benchmarks/properties.py FOLDER [SET ...] [--workers N] [--seconds S] [--every N]

FOLDER holds VNN-COMP 2022's acasxu, rl_benchmarks and mnist_fc. Each has its instances.csv, and a
verdicts.csv with the columns onnx, vnnlib and verdict. A SET is one of those in SETS, or the name
of another such folder. Times include loading, and exclude compilation. regioncam's time on
mlp-2-64x4-1 is taken in the same run, as a measure of the machine.
"""

import argparse
import csv
import gzip
import operator
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import regions

from unrectify.formats.competition import read_instances
from unrectify.workflows.instances import Outcome, run_instances, tally

# Each set's folder, and what its networks' names hold.
SETS = {
    "acasxu": ("acasxu", ""),
    "rl_benchmarks": ("rl_benchmarks", ""),
    "256x2": ("mnist_fc", "256x2"),
    "256x4": ("mnist_fc", "256x4"),
}
RELATIONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


def content(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def all_asserted(text: str, values: dict[str, float]) -> bool:
    """Evaluate a property's assertions on these values, without unrectify's reader."""
    stack: list[list[Any]] = [[]]
    for word in re.findall(r"[()]|[^\s()]+", re.sub(";.*", "", text)):
        if word == "(":
            stack.append([])
        elif word != ")":
            stack[-1].append(word)
        else:
            head, *operands = stack.pop()
            if head in RELATIONS:
                sides = [values[side] if side in values else float(side) for side in operands]
                stack[-1].append(RELATIONS[head](*sides))
            elif head != "declare-const":
                stack[-1].append({"assert": all, "and": all, "or": any}[head](operands))
    return all(stack[0])


def replays(outcome: Outcome) -> bool:
    """Whether the written counterexample is in the box and is unsafe in onnxruntime."""
    model, prop = outcome.instance.files()
    values = {name: float(v) for name, v in re.findall(r"(X_\d+) ([^)]+)", outcome.counterexample)}
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(content(model), options)
    (port,) = session.get_inputs()
    shape = [length if isinstance(length, int) else 1 for length in port.shape]
    point = np.array([*values.values()], np.float32).reshape(shape)
    outputs = session.run(None, {port.name: point})[0].ravel().tolist()
    values |= {f"Y_{number}": output for number, output in enumerate(outputs)}
    return all_asserted(content(prop).decode(), values)


def faults(outcomes: list[Outcome], folder: Path) -> tuple[list[Outcome], list[Outcome]]:
    """The verdicts that contradict the competition's, and counterexamples that do not replay."""
    with (folder / "verdicts.csv").open() as file:
        known = {(row["onnx"], row["vnnlib"]): row["verdict"] for row in csv.DictReader(file)}

    def is_wrong(one: Outcome) -> bool:
        theirs = known[one.instance.network, one.instance.property]
        return {one.verdict, theirs} == {"holds", "violated"}

    unreplayed = [one for one in outcomes if one.verdict == "violated" and not replays(one)]
    return [*filter(is_wrong, outcomes)], unreplayed


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seconds", type=float, help="for each instance, in place of its own")
    parser.add_argument("--every", type=int, default=1, help="run only every Nth instance")
    given = parser.parse_args()
    unit = regions.apart(regions.peer, "mlp-2-64x4-1")[1]
    print(f"regioncam takes {unit:.3g} s on mlp-2-64x4-1.\n")
    print(
        "| Set | Instances | Hold | Violated | Undecided | Failed | Wrong | Not replayed | Seconds "
        "| Slowest | Seconds over regioncam's |"
    )
    print("|---" * 11 + "|")
    is_sound = True
    for name in given.sets:
        subfolder, part = SETS.get(name, (name, ""))
        listed = read_instances(given.folder / subfolder / "instances.csv")
        instances = [one for one in listed if part in one.network][:: given.every]
        # Imports and cached kernels load during a first, short run.
        list(run_instances(instances[:2], seconds=1, workers=given.workers))
        outcomes = list(run_instances(instances, seconds=given.seconds, workers=given.workers))
        wrong, unreplayed = faults(outcomes, given.folder / subfolder)
        counts, times = tally(outcomes), [one.seconds for one in outcomes]
        cells = [name, len(outcomes)]
        cells += [counts[word] for word in ("holds", "violated", "undecided", "failed")]
        cells += [len(wrong), len(unreplayed), f"{sum(times):.1f}", f"{max(times):.2f}"]
        print("|", " | ".join(map(str, cells)), f"| {sum(times) / unit:.1f} |", flush=True)
        for one in outcomes:
            if one in wrong or one in unreplayed or one.verdict in ("undecided", "failed"):
                row = one.instance
                print(row.network, row.property, one.verdict, *one.notes, file=sys.stderr)
        is_sound &= not (wrong or unreplayed or counts["failed"])
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
