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

# These keep the page small.
_LONGEST_FILE = 30_000
_MOST_FILES = 10
_MOST_HOST_ROWS = 30


def moment(seconds: float) -> str:
    """Such as `2025-01-31 14:05 UTC`."""
    return timestamp(seconds)[:16].replace("T", " ") + " UTC"


def _period(start: float, end: float) -> str:
    first = moment(start)
    last = moment(end)
    if first == last:
        return last
    first_date, _, _ = first.partition(" ")
    return f"{first.removesuffix(' UTC')} to {last.removeprefix(first_date + ' ')}"


def measured_when(view: ResultsView) -> str | None:
    times = [time for run in view.ended_runs() for time in (run.started, run.ended) if time]
    return _period(min(times), max(times)) if times else None


def by_source(view: ResultsView) -> dict[str, dict[str, Any]]:
    """The facts, hosts and files of each source. The results of one campaign have one entry, with no name."""
    sections = {}
    for source, own in (view.sources() or {"": view}).items():
        folder = {"Results": str(own.path)} if source else {}
        sections[source] = {"facts": folder | facts(own), "hosts": hosts(own), "files": files(own)}
    return sections


def facts(view: ResultsView) -> dict[str, str]:
    """When and how the results were made, by heading. What is not known is left out."""
    last = view.journal_state.snapshots[-1]
    ended = view.ended_runs()
    commit = last.git_commit
    if commit and last.git_dirty:
        commit += ", with changes that were not committed"
    texts = {
        "Measured": measured_when(view),
        "Command": shlex.join(["benchyard", "run", *last.command]) if last.command else None,
        "Run from": last.folder,
        "Commit": commit,
        "Revisions": ", ".join(_named_revisions(view)),
        "Sites": ", ".join(dict.fromkeys(point.site for point in view.points)),
        "Images": ", ".join(dict.fromkeys(run.image for run in ended if run.image)),
        "Inputs": ", ".join(view.plan.inputs),
        "Tags in the folder": ", ".join(view.journal_state.tags),
        "Version": f"benchyard {last.version}",
    }
    return {heading: shorten(text, 2000) for heading, text in texts.items() if text}


def _named_revisions(view: ResultsView) -> list[str]:
    """The commit that each name stood for. The values of a range are ids already."""
    revisions = [pair for by_value in view.plan.revisions().values() for pair in by_value.items()]
    return [f"{value} = {revision.commit}" for value, revision in revisions if not revision.in_range]


def hosts(view: ResultsView) -> list[dict[str, str]]:
    """The rows of the table of hosts. Hosts that are alike share a row, and empty columns are left out."""
    run_counts = Counter(host for run in view.ended_runs() for host in run.hosts)
    # A run names its host either as the site does, or as the host names itself.
    known = {facts.get("hostname"): facts for facts in view.journal_state.hosts.values()} | view.journal_state.hosts
    by_description: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for host in sorted(run_counts, key=natural):
        description = _description(known.get(host, {}))
        by_description.setdefault(tuple(description.items()), []).append(host)
    rows: list[dict[str, str]] = []
    hosts_without_row = []
    for cells, names in by_description.items():
        if len(rows) < _MOST_HOST_ROWS:
            run_count = sum(run_counts[name] for name in names)
            rows.append({"Hosts": _listed(names), **dict(cells), "Runs": f"{run_count:,}"})
        else:
            hosts_without_row += names
    if hosts_without_row:
        rows.append(dict.fromkeys(rows[0], "") | {"Hosts": _listed(hosts_without_row)})
    filled = {column for row in rows for column, text in row.items() if text}
    return [{column: text for column, text in row.items() if column in filled} for row in rows]


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) < 9 else f"{', '.join(names[:6])} and {len(names) - 6:,} more"


def _description(host: Mapping[str, Any]) -> dict[str, str]:
    cpus = counted(host["cpus"], "CPU") if host.get("cpus") else None
    memory = rounded(host["memory_bytes"], "B") if host.get("memory_bytes") else None
    gpu_models = " or ".join(host.get("gpu_models") or [host.get("gpu_vendor") or ""])
    gpus = f"{len(host['gpus'])} {gpu_models}" if host.get("gpus") else None
    kernel = f"kernel {host['kernel']}" if host.get("kernel") else None
    parts: dict[str, list[Any]] = {
        "Processor": [host.get("cpu"), cpus, host.get("architecture")],
        "Governor": [host.get("governor")],
        "Memory": [memory],
        "GPUs": [gpus],
        "System": [host.get("os"), kernel],
    }
    return {column: ", ".join(filter(None, texts)) for column, texts in parts.items()}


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
