"""How long ``unrectify report`` takes with its default budget, and what bound it reaches.

    python benchmarks/report.py MODEL [MODEL ...]

Times are those of whole processes. The pages are written to the working folder.
"""

import json
import subprocess
import sys
import time
from pathlib import Path


def main(models: list[Path]) -> None:
    print("| Network | Seconds | Page, MB | Lipschitz bound |\n|---|---|---|---|")
    for model in models:
        page, start = Path(f"{model.stem}.html"), time.perf_counter()
        command = [sys.executable, "-m", "unrectify", "report", model, "-o", page, "--json"]
        content = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        seconds, megabytes = time.perf_counter() - start, page.stat().st_size / 1e6
        bound = float(content["lipschitz"]["upper"])
        print(f"| {model.stem} | {seconds:.0f} | {megabytes:.1f} | {bound:.4g} |", flush=True)


if __name__ == "__main__":
    main([*map(Path, sys.argv[1:])])
