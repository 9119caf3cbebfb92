"""What the benchmarks share: a campaign of trivial runs, timed from outside, beside other ways to do the same."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

BENCHYARD = [sys.executable, "-m", "benchyard"]


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def timed(command: str | list[str], folder: Path, watch: Callable[[int], None] | None = None) -> float:
    """Seconds from start to exit. `watch` is given the process id now and then. A failure ends the benchmark."""
    with tempfile.TemporaryFile() as log:
        began = time.monotonic()
        process = subprocess.Popen(
            command, shell=isinstance(command, str), cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        while watch and process.poll() is None:
            watch(process.pid)
            time.sleep(0.05)
        status = process.wait()
        elapsed_s = time.monotonic() - began
        if status:
            log.seek(0)
            sys.exit(f"{command} exited with {status}:\n{log.read()[-2000:].decode(errors='replace')}")
    return elapsed_s


def campaign(
    top: Path, runs: int, site: str, command: str = "/bin/true ${{ n }}", watch: Callable[[int], None] | None = None
) -> tuple[float, set[str]]:
    """Runs a second in a new results folder, and the hosts that ran something. All runs must pass."""
    folder = Path(tempfile.mkdtemp(dir=top))
    (folder / "c.yaml").write_text(
        f"params:\n  n: {{from: 1, to: {runs}}}\nrun: {command}\nsite: here\nsites:\n  here: {site}\n"
    )
    elapsed_s = timed([*BENCHYARD, "run", "c.yaml"], folder, watch)
    rows = json.loads(subprocess.check_output([*BENCHYARD, "export", "c.yaml", "--format", "json"], cwd=folder))
    if sorted(row["params"]["n"] for row in rows if row["status"] == "passed") != list(range(1, runs + 1)):
        sys.exit(f"not every one of the {runs:,} runs passed exactly once")
    return runs / elapsed_s, {host for row in rows for host in row["hosts"]}


def alternate(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each one's median rate. The order is reversed every round, so that drift favours none."""
    print(f"{len(os.sched_getaffinity(0))} CPUs, load {os.getloadavg()[0]:.1f} at the start; runs a second:")
    print(f"{'round':<8}" + "".join(f"{name:>14}" for name in contenders), flush=True)
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(1, rounds + 1):
        for name in list(contenders)[:: 1 if number % 2 else -1]:
            rates[name].append(contenders[name]())
        print(f"{number:<8}" + "".join(f"{found[-1]:>14,.1f}" for found in rates.values()), flush=True)
    medians = {name: statistics.median(found) for name, found in rates.items()}
    print(f"{'median':<8}" + "".join(f"{rate:>14,.1f}" for rate in medians.values()))
    return medians


def verdict(text: str, met: bool) -> bool:
    print(f"{text}: {'met' if met else 'MISSED'}", flush=True)
    return met


def at_most(what: str, value: float, limit: float, unit: str) -> bool:
    return verdict(f"{what}: {value:,.2f} {unit}, against at most {limit:,g}", value <= limit)


def at_least(what: str, value: float, limit: float, unit: str) -> bool:
    return verdict(f"{what}: {value:,.2f} {unit}, against at least {limit:,g}", value >= limit)


def peak_mb(pid: int) -> float:
    """The kernel's own high-water mark, or 0 for a process that has gone."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return 0
