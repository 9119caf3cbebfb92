"""Trivial runs on the lab's SSH hosts, beside one ssh for each run. Exits 1 if a target is missed.

It needs root, and takes down any lab that is up under the same LAB_DIR.
"""

import argparse
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import alternate, campaign, count, timed, verdict

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.lab.labs import Hosts

RATE_TARGET = 8
MEMORY_TARGET_MB = 200
RUNS_PER_HOST = 20


@contextlib.contextmanager
def lab_of(hosts: int) -> Iterator[Hosts]:
    lab = Hosts(hosts)
    try:
        yield lab
    finally:
        lab.do("down")


@contextlib.contextmanager
def shared_connections(lab: Hosts, top: Path) -> Iterator[list[str]]:
    """An ssh command that finds a connection to each host open already, so no handshake is timed."""
    ssh = ["ssh", "-F", lab.ssh_config, "-o", f"ControlPath={top}/%n"]
    with contextlib.ExitStack() as stack:
        for node in lab.nodes:
            master = stack.enter_context(
                subprocess.Popen([*ssh, "-M", "-N", f"alice@{node}"], stdin=subprocess.DEVNULL)
            )
            stack.callback(master.terminate)
            while not (top / node).exists():
                if master.poll() is not None:
                    sys.exit(f"cannot open a shared connection to {node}")
                time.sleep(0.02)
        yield ssh


def ssh_rate(ssh: list[str], nodes: list[str], runs: int) -> float:
    """Each host takes the next run as soon as it is free."""
    numbers = iter(range(1, runs + 1))

    def serve(node: str) -> None:
        for number in numbers:
            subprocess.run([*ssh, f"alice@{node}", f"/bin/true {number}"], stdin=subprocess.DEVNULL, check=True)

    began = time.monotonic()
    with ThreadPoolExecutor(len(nodes)) as pool:
        list(pool.map(serve, nodes))
    return runs / (time.monotonic() - began)


def parallel_rate(ssh: list[str], nodes: list[str], runs: int, top: Path) -> float:
    logins = ",".join(f"1/alice@{node}" for node in nodes)
    parallel = ["env", f"PARALLEL_HOME={top}", "parallel", "--plain", "--ssh", shlex.join(ssh), "--sshlogin", logins]
    return runs / timed(f"seq {runs} | {shlex.join(parallel)} /bin/true", top)


def compare_rates(runs: int, sample: int, rounds: int, top: Path, everything: bool) -> bool:
    print(f"{runs:,} runs of /bin/true N on four hosts, one slot each; the others are timed on {sample:,} runs")
    with lab_of(4) as lab, shared_connections(lab, top) as ssh:
        contenders = {
            "benchyard": lambda: campaign(top, runs, lab.site().replace("[-F", f"[-o, '{ssh[-1]}', -F"))[0],
            "ssh": lambda: ssh_rate(ssh, lab.nodes, sample),
        }
        if everything:
            contenders["with logins"] = lambda: campaign(top, runs, lab.site())[0]
            contenders["parallel"] = lambda: parallel_rate(ssh, lab.nodes, sample, top)
        rates = alternate(contenders, rounds)
    if everything:
        print(f"{rates['with logins'] / rates['ssh']:.1f} times the rate of ssh when benchyard alone must first log in")
        print(f"{rates['benchyard'] / rates['parallel']:.1f} times the rate of GNU parallel")
    ratio = rates["benchyard"] / rates["ssh"]
    return verdict(f"{ratio:.1f} times the rate of ssh, against a target of {RATE_TARGET}", ratio >= RATE_TARGET)


def megabytes(pid: int, file: str, field: str) -> float:
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/{file}").read_text().splitlines():
            if line.startswith(f"{field}:"):
                return int(line.split()[1]) * 1024 / 1e6
    return 0.0


def children(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return [int(word) for path in Path(f"/proc/{pid}/task").glob("*/children") for word in path.read_text().split()]
    return []


def measure_memory(hosts: int, top: Path) -> bool:
    peaks = {"own": 0.0, "Rss": 0.0, "Pss": 0.0}

    def watch(pid: int) -> None:
        peaks["own"] = max(peaks["own"], megabytes(pid, "status", "VmHWM"))
        family = [pid, *children(pid)]
        for field in ("Rss", "Pss"):
            peaks[field] = max(peaks[field], sum(megabytes(each, "smaps_rollup", field) for each in family))

    runs = RUNS_PER_HOST * hosts
    print(f"\n{runs:,} runs of sleep 0.1 on {hosts} hosts")
    with lab_of(hosts) as lab:
        _, used = campaign(top, runs, lab.site(f"alice@node[1-{hosts}]"), "sleep 0.1", watch)
    print(f"with its ssh clients: {peaks['Pss']:.0f} MB, or {peaks['Rss']:.0f} MB if shared pages count for each")
    all_used = verdict(f"{len(used)} of {hosts} hosts ran something", used == set(lab.nodes))
    text = f"the controller's peak is {peaks['own']:.0f} MB, against a target of {MEMORY_TARGET_MB}"
    return verdict(text, 0 < peaks["own"] < MEMORY_TARGET_MB) and all_used


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=count, default=2000, help="runs in each round (default: %(default)s)")
    parser.add_argument("--sample", type=count, default=400, help="runs for ssh and parallel (default: %(default)s)")
    parser.add_argument("--rounds", type=count, default=3, help="default: %(default)s")
    parser.add_argument("--hosts", type=count, default=32, help="for the memory figure (default: %(default)s)")
    parser.add_argument("--all", action="store_true", help="also logins, GNU parallel, and memory with many hosts")
    options = parser.parse_args()
    if os.geteuid():
        parser.error("this needs root, for the lab")
    if options.all and not shutil.which("parallel"):
        parser.error("--all needs GNU parallel")
    with tempfile.TemporaryDirectory() as name:
        met = [compare_rates(options.n, min(options.sample, options.n), options.rounds, Path(name), options.all)]
        if options.all:
            met.append(measure_memory(options.hosts, Path(name)))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
