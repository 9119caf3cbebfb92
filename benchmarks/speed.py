"""benchyard's own cost on this machine, beside other tools and its targets. Exits 1 if a target is missed.

It needs Linux, GNU parallel, hyperfine, `ip`, and 2 GB of disk. It installs HyperQueue and execo into a scratch folder.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from timing import BENCHYARD, alternate, at_least, at_most, campaign, count, peak_mb, timed, verdict

HERE = Path(__file__).resolve().parent
TWO_SLOTS = "{provider: local, slots: 2}"


def cpu_ticks(pid: int) -> tuple[int, int]:
    """A process's own, and those of the children that it has waited for."""
    times = list(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return sum(times[:2]), sum(times[2:])


def children(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return [int(word) for each in Path(f"/proc/{pid}/task").glob("*/children") for word in each.read_text().split()]
    return []


def descendants(pid: int) -> list[int]:
    return [each for child in children(pid) for each in (child, *descendants(child))]


class Contest:
    """Each public method is one part of the table, and returns whether each of its targets was met."""

    def __init__(self, top: Path, runs: int, rounds: int) -> None:
        self._top = top
        self._runs = runs
        self._rounds = rounds
        self._rate: float | None = None

    def _folder(self, text: str = "") -> Path:
        """All are removed only at the end, so that no round pays for the removal of another's files."""
        folder = Path(tempfile.mkdtemp(dir=self._top))
        (folder / "c.yaml").write_text(text)
        return folder

    @cached_property
    def _peers(self) -> Path:
        wanted = ["--target", self._top / "peers", "-r", HERE / "peers/requirements.txt"]
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *wanted], check=True)
        return self._top / "peers"

    def _peer(self, name: str, size: int) -> list[str]:
        return ["env", f"PYTHONPATH={self._peers}", sys.executable, str(HERE / f"peers/drive_{name}.py"), str(size)]

    def _seconds(self, commands: dict[str, list[str]], rounds: int, folder: Callable[[], Path]) -> dict[str, float]:
        """Medians, taken in turns."""
        times = [[timed(command, folder()) for command in commands.values()] for _ in range(rounds)]
        medians = dict(zip(commands, map(statistics.median, zip(*times, strict=True)), strict=True))
        print(", ".join(f"{name} {seconds:.3f} s" for name, seconds in medians.items()))
        return medians

    def trivial(self) -> list[bool]:
        runs = self._runs
        ours = {"benchyard": lambda: campaign(self._top, runs, TWO_SLOTS)[0]}
        bare = {"xargs": lambda: runs / timed(f"seq {runs} | xargs -P2 -n1 /bin/true", self._top)}
        rates = alternate(ours | bare, self._rounds)
        self._rate = rates["benchyard"]
        return [at_least(f"{runs:,} trivial runs", self._rate / rates["xargs"], 0.65, "times the rate of xargs")]

    def profile(self) -> list[bool]:
        """Where the CPU time of a trivial run goes. It has no target."""
        ticks: dict[tuple[str, int], int] = {}

        def watch(pid: int, roles: Sequence[str] = ("controller", "relay", "agent", "workers")) -> None:
            with contextlib.suppress(OSError):
                own, reaped = cpu_ticks(pid)
                ticks[roles[0], pid] = own
                if not roles[1:]:
                    ticks["commands and their shells", pid] = reaped
            if roles[1:]:
                for child in children(pid):
                    watch(child, roles[1:])

        campaign(self._top, self._runs, TWO_SLOTS, watch=watch)
        before = sum(os.times()[2:4])
        timed(f"seq {self._runs} | xargs -P2 -n1 /bin/true", self._top)
        seconds = Counter({"xargs with its commands": sum(os.times()[2:4]) - before})
        for (role, _), spent in ticks.items():
            seconds[role] += spent / os.sysconf("SC_CLK_TCK")
        print("CPU for a run: " + ", ".join(f"{role} {s / self._runs * 1e3:.2f} ms" for role, s in seconds.items()))
        return []

    def rivals(self) -> list[bool]:
        runs = self._runs
        parallel = "PARALLEL_SHELL=/bin/sh parallel -j2 --joblog log --results out --resume"
        # HyperQueue listens on every address, so it gets a network of its own.
        alone = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *self._peer("hyperqueue", runs)]
        contenders = {
            "HyperQueue": lambda: runs / timed(alone, self._folder()),
            "benchyard": lambda: campaign(self._top, runs, TWO_SLOTS)[0],
            "parallel": lambda: runs / timed(f"seq {runs} | {parallel} /bin/true {{}}", self._folder()),
        }
        rates = alternate(contenders, 1)
        ours = rates.pop("benchyard")
        return [at_least(f"{runs:,} trivial runs", ours / rate, 3, f"times {name}") for name, rate in rates.items()]

    def large(self) -> list[bool]:
        runs = 10 * self._runs
        small = self._rate or campaign(self._top, self._runs, TWO_SLOTS)[0]
        folder = self._folder(f"params: {{n: {{from: 1, to: {runs}}}}}\nrun: /bin/true ${{{{ n }}}}")
        peaks = [0.0]
        descriptors = []

        def watch(pid: int) -> None:
            peaks.append(peak_mb(pid))
            with contextlib.suppress(OSError):
                descriptors.append(len(os.listdir(f"/proc/{pid}/fd")))
            time.sleep(0.2)

        rate = runs / timed([*BENCHYARD, "run", "-j", "2"], folder, watch)
        quarter = len(descriptors) // 4
        growth = statistics.median(descriptors[2 * quarter :]) - statistics.median(descriptors[quarter : 2 * quarter])
        return [
            at_least(f"{runs:,} runs, at {rate:,.0f} a second", rate / small, 0.9, "times the rate of a tenth"),
            at_most("their controller", max(peaks), 300, "MB"),
            at_most("its descriptors grow by", growth, 0, "over the run"),
            at_most("their files", len(list(folder.glob("results/c/runs/*/*"))) / runs, 0, "a run"),
        ]

    def inodes(self) -> list[bool]:
        folder = self._folder("params: {n: {from: 1, to: 200}}\nrun: echo ${{ n }}")
        timed([*BENCHYARD, "run"], folder)
        return [at_most("a run that prints a line", len(list(folder.glob("results/c/runs/c/**/*"))) / 200, 2, "inodes")]

    def planning(self) -> list[bool]:
        points = 10 * self._runs
        text = (
            f"params: {{a: {{from: 1, to: 10}}, b: {{from: 1, to: 10}}, c: {{from: 1, to: {points // 100}}}}}\nrun: x"
        )
        commands = {"plan --count": [*BENCHYARD, "plan", "--count"], "execo": self._peer("execo", points)}
        seconds = self._seconds(commands, 5, lambda: self._folder(text))
        return [at_most(f"counting {points:,} points", seconds["plan --count"] / seconds["execo"], 1, "times execo")]

    def start(self) -> list[bool]:
        commands = {"--help": [*BENCHYARD, "--help"], "python": [sys.executable, "-c", "pass"]}
        seconds = self._seconds(commands, 30, lambda: self._top)
        return [at_most("--help", seconds["--help"] / seconds["python"], 8, "times python -c pass")]

    def exactness(self) -> list[bool]:
        met = []
        for command in ("sleep 0.001", "sleep 0.01"):
            ours = []
            theirs = []
            for _ in range(self._rounds):
                folder = self._folder(f"run: {command}\nrepeat: 200")
                timed([*BENCHYARD, "run"], folder)
                rows = json.loads(subprocess.check_output([*BENCHYARD, "export"], cwd=folder))
                ours += [row["metrics"]["wall_s"] for row in rows]
                timed(f"hyperfine -N --runs 200 --export-json h.json {shlex.quote(command)}", folder)
                theirs += json.loads((folder / "h.json").read_text())["results"][0]["times"]
            our_ms, their_ms = (1000 * statistics.median(times) for times in (ours, theirs))
            what = f"`{command}` takes {our_ms:.2f} ms, and {their_ms:.2f} ms by hyperfine"
            met.append(at_most(what, abs(our_ms - their_ms), 0.3, "ms apart"))
        return met

    def output(self) -> list[bool]:
        lines = self._runs * 2000
        command = f"{{ yes {'x' * 99} || true; }} | head -n {lines}; echo score 42"
        folder = self._folder(json.dumps({"run": command, "metrics": {"score": r"score (\d+)"}}))
        ours = [0.0]
        theirs = [0.0]

        def watch(pid: int) -> None:
            ours.append(peak_mb(pid))
            theirs.extend(map(peak_mb, descendants(pid)))

        timed([*BENCHYARD, "run"], folder, watch)
        (row,) = json.loads(subprocess.check_output([*BENCHYARD, "export"], cwd=folder))
        shutil.rmtree(folder)
        return [
            verdict(f"a metric is read from {lines / 1e7:g} GB of output", row["metrics"]["score"] == 42),
            at_most("its controller", max(ours), 150, "MB"),
            at_most("the largest of its agent's processes", max(theirs), 150, "MB"),
        ]


def main() -> bool:
    parts = [name for name in vars(Contest) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, metavar="PART", help=", ".join(parts))
    parser.add_argument("-n", type=count, default=10_000, help="trivial runs; all sizes follow (default: %(default)s)")
    parser.add_argument("--rounds", type=count, default=3, help="default: %(default)s")
    parser.add_argument("--dir", help="where to put the results; the file system matters")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as name:
        contest = Contest(Path(name).absolute(), options.n, options.rounds)
        verdicts = [met for part in options.only for met in getattr(contest, part)()]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())
