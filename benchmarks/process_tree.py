"""A known load in several processes, as the monitor `process` reads it. Exits 1 if a figure is 5% off.

It runs with the machine's control groups hidden, and then, with --image, in a Docker container of an image that has
Python. As root, the run there gets a control group inside the container's.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import BENCHYARD, count, verdict

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support import known_tree

SECONDS = 4
TOLERANCE = 0.05


def measure(name: str, folder: Path, settings: dict, variables: dict[str, str]) -> bool:
    shutil.copy(known_tree.__file__, folder)
    campaign = {"run": f"python3 -IS known_tree.py {SECONDS}", "monitors": ["process"], **settings}
    (folder / "c.yaml").write_text(json.dumps(campaign))

    def benchyard(*words: str) -> bytes:
        return subprocess.check_output([*BENCHYARD, *words, "c.yaml"], cwd=folder, env=os.environ | variables)

    benchyard("run", "-q")
    errors: dict[str, list[float]] = {}
    for row in json.loads(benchyard("export")):
        metrics = row["metrics"]
        cpu_s = json.loads((folder / "results/c" / row["dir"] / "stdout").read_text())["cpu_s"]
        ratios = {
            "process_memory_bytes_max": metrics["process_memory_bytes_max"] / known_tree.MEMORY_BYTES,
            "process_cpu_percent_mean": metrics["process_cpu_percent_mean"] / (100 * cpu_s / metrics["wall_s"]),
            "process_write_bytes": metrics["process_write_bytes"] / (known_tree.WORKERS * known_tree.WRITTEN_BYTES),
            "user_s + sys_s": (metrics["user_s"] + metrics["sys_s"]) / cpu_s,
        }
        for metric, ratio in ratios.items():
            errors.setdefault(metric, []).append(ratio - 1)
    series = json.loads(benchyard("export", "--rows", "series", "--format", "json"))
    print(f"{name}: {', '.join(sorted({'{series} from {source}'.format(**each) for each in series}))}")
    for metric, found in errors.items():
        print(f"  {metric:28}{min(found):>+8.1%} to {max(found):+.1%}", flush=True)
    return all(abs(error) <= TOLERANCE for found in errors.values() for error in found)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=count, default=5)
    parser.add_argument("--image")
    options = parser.parse_args()
    settings = {"repeat": options.repeat}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:  # on a disk, where /tmp may not be
        hidden = {"BENCHYARD_SYSTEM_ROOT": tempfile.mkdtemp(dir=top)}
        met = [measure("no control group", Path(tempfile.mkdtemp(dir=top)), settings, hidden)]
        if options.image:
            settings["container"] = {"image": options.image}
            met.append(measure("container", Path(tempfile.mkdtemp(dir=top)), settings, {}))
    return verdict(f"every figure is within {TOLERANCE:.0%} of the truth", all(met))


if __name__ == "__main__":
    sys.exit(not main())
