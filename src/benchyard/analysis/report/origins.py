"""What was run where."""

import contextlib
import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any

from benchyard.analysis.data.labels import timestamp
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import shorten
from benchyard.store.access import leads_out
from benchyard.text.hostlist import natural
from benchyard.text.printable import plain
from benchyard.text.units import counted, rounded

_LONGEST_FILE = 30_000
_MOST_FILES = 10
_MOST_KINDS = 30


def moment(seconds: float) -> str:
    return timestamp(seconds)[:16].replace("T", " ") + " UTC"


def _period(start: float, end: float) -> str:
    first = moment(start)
    last = moment(end)
    return last if first == last else f"{first.removesuffix(' UTC')} to {last.removeprefix(first[:11])}"


def facts(view: ResultsView) -> dict[str, str]:
    last = view.journal_state.snapshots[-1]
    ended = [run for point in view.points for run in view.outcomes(point) if run]
    times = [time for run in ended for time in (run.started, run.ended) if time]
    found = {
        "Measured": _period(min(times), max(times)) if times else None,
        "Command": last.command and shlex.join(["benchyard", "run", *last.command]),
        "Commit": last.git_commit and last.git_commit + ", with changes that were not committed" * bool(last.git_dirty),
        "Sites": ", ".join(dict.fromkeys(point.site for point in view.points)),
        "Images": ", ".join(dict.fromkeys(run.image for run in ended if run.image)),
        "Inputs": ", ".join(view.plan.inputs),
        "Tags": ", ".join(view.journal_state.tags),
        "Version": f"benchyard {last.version}",
    }
    return {name: shorten(text, 2000) for name, text in found.items() if text}


def hosts(view: ResultsView) -> list[dict[str, str]]:
    """Hosts that are alike share a row."""
    counts = Counter(host for point in view.points for run in view.outcomes(point) if run for host in run.hosts)
    known = {each.get("hostname"): each for each in view.journal_state.hosts.values()} | view.journal_state.hosts
    alike: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for host in sorted(counts, key=natural):
        alike.setdefault(tuple(_described(known.get(host, {})).items()), []).append(host)
    rows = [
        {"Hosts": _named(names), **dict(description), "Runs": f"{sum(counts[name] for name in names):,}"}
        for description, names in alike.items()
    ]
    if rest := [name for names in list(alike.values())[_MOST_KINDS:] for name in names]:
        rows[_MOST_KINDS:] = [dict.fromkeys(rows[0], "") | {"Hosts": _named(rest)}]
    return [{name: text for name, text in row.items() if any(other[name] for other in rows)} for row in rows]


def _named(names: list[str]) -> str:
    return ", ".join(names) if len(names) < 9 else f"{', '.join(names[:6])} and {len(names) - 6:,} more"


def _described(host: Mapping[str, Any]) -> dict[str, str]:
    gpus = len(host.get("gpus") or ())
    parts: dict[str, list[Any]] = {
        "Processor": [host.get("cpu"), host.get("cpus") and counted(host["cpus"], "CPU"), host.get("architecture")],
        "Governor": [host.get("governor")],
        "Memory": [host.get("memory_bytes") and rounded(host["memory_bytes"], "B")],
        "GPUs": [gpus and f"{gpus} {' or '.join(host.get('gpu_models') or [host.get('gpu_vendor') or ''])}"],
        "System": [host.get("os"), host.get("kernel") and f"kernel {host['kernel']}"],
    }
    return {name: ", ".join(filter(None, texts)) for name, texts in parts.items()}


def files(view: ResultsView) -> dict[str, str]:
    """The campaign file as it was run, and what it includes."""
    found = {}
    with contextlib.suppress(OSError):
        name = f"definitions/{view.journal_state.snapshots[-1].definition}"
        paths = sorted(path for path in (view.path / name).iterdir() if path.suffix in (".yaml", ".yml"))
        for path in paths[:_MOST_FILES]:
            if not leads_out(view.path, f"{name}/{path.name}"):
                found[path.name] = shorten(plain(path.read_bytes()), _LONGEST_FILE)
    return found
