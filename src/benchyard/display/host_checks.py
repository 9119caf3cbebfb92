"""The health of hosts, as a table and as data."""

import collections
from collections.abc import Sequence
from typing import Any

from benchyard.display.host_names import folded
from benchyard.errors import SiteError, shorten
from benchyard.model.site import Site
from benchyard.providers.health import HostCheck, check_engines
from benchyard.text import terminal_tables
from benchyard.text.printable import printable
from benchyard.text.units import counted, readable

_HEADER = ("host", "state", "python", "root", "free", "clock", "engine", "gpus", "load", "others")
_MOST_ROWS = 16


def errors_and_warnings(checks: Sequence[HostCheck]) -> str:
    """Errors, then warnings. What holds for several hosts is said once."""
    found = [("Error", check.host, check.problem) for check in checks if check.problem]
    found += [("Warning", check.host, text) for check in checks for text in warnings(check)]
    # Messages are alike if they differ only in the host's name.
    hosts: dict[tuple[str, ...], list[str]] = {}
    for kind, host, text in found:
        hosts.setdefault((kind, *text.split(f"{host}: ")), []).append(host)
    lines = []
    for (kind, *pieces), names in hosts.items():
        text = f"{folded(names)}: ".join(pieces)
        lines.append(f"{kind}: {text}\n")
    return "".join(lines)


def warnings(check: HostCheck) -> list[str]:
    """Among them, a failing container engine that nothing needs yet."""
    found = check.warnings()
    if check.facts.get("engine") and not check.problem:
        try:
            check_engines(check, [name.split() for name in check.facts["engines"]])
        except SiteError as error:
            found.append(f"{error} Only containers need it.")
    return found


def record(site: Site, check: HostCheck) -> dict[str, Any]:
    """What was not learnt is None."""
    facts = check.facts
    engines = facts.get("engines")
    return {
        "site": site.name,
        "host": check.host,
        "ok": not check.problem,
        "reachable": check.reachable,
        "python": facts.get("python"),
        "root": facts.get("area"),
        "free_bytes": facts.get("free_bytes"),
        "clock_offset_s": facts.get("clock_offset_s"),
        "engines": None if engines is None else {name: not fault for name, fault in engines.items()},
        "gpus": site.gpus if "gpus" in facts and site.gpus is not None else facts.get("gpus"),
        "gpu_models": facts.get("gpu_models"),
        "cpus": facts.get("cpus"),
        "load": facts.get("load"),
        "busy_users": facts.get("busy_users"),
        "problem": check.problem,
        "warnings": warnings(check),
    }


def table(site: Site, checks: Sequence[HostCheck], fit: int | None) -> str:
    return _table(site, checks, [_row(record(site, check)) for check in checks], fit)


def brief_table(site: Site, checks: Sequence[HostCheck], fit: int | None) -> str:
    """Many hosts share a row per state, with the worst of their figures."""
    if len(checks) <= _MOST_ROWS:
        return table(site, checks, fit)
    groups = collections.defaultdict(list)
    for check in checks:
        found = record(site, check)
        groups[_state(found)].append(found)
    return _table(site, checks, list(map(_shared_row, groups.values())), fit)


def _table(site: Site, checks: Sequence[HostCheck], rows: list[list[str]], fit: int | None) -> str:
    """The widest columns are mostly alike for all hosts, and then stand once, above the table."""
    usable = sum(not check.problem for check in checks)
    heading = f"Site {site.label}: {usable:,} of {counted(len(checks), 'host')} usable\n"
    columns = dict(zip(_HEADER, zip(*rows, strict=True), strict=True))
    known = {name: set(columns[name]) - {"-"} for name in ("python", "root")}
    if alike := [f"{name} {min(cells)}" for name, cells in known.items() if len(cells) == 1]:
        heading += printable(", ".join(alike)) + "\n"
    shown = {name: cells for name, cells in columns.items() if name not in known or len(known[name]) > 1}
    return heading + terminal_tables.table(list(shown), list(zip(*shown.values(), strict=True)), 2, fit, styled=False)


def _state(found: dict[str, Any]) -> str:
    if found["problem"]:
        return "unusable" if found["reachable"] else "no contact"
    return "warning" if found["warnings"] else "ok"


def _row(found: dict[str, Any]) -> list[str]:
    if not found["python"]:
        return [found["host"], _state(found), *["-"] * (len(_HEADER) - 2)]
    engines = [name if works else f"{name} (fails)" for name, works in (found["engines"] or {}).items()]
    return [
        found["host"],
        _state(found),
        found["python"],
        found["root"] or "-",
        "-" if found["free_bytes"] is None else readable(found["free_bytes"], "B"),
        "-" if found["clock_offset_s"] is None else f"{round(found['clock_offset_s'], 2) or 0:+.2f} s",
        "-" if found["engines"] is None else ", ".join(engines) or "none",
        "-" if found["gpus"] is None else " ".join([str(len(found["gpus"])), *found["gpu_models"]]),
        "-" if found["load"] is None else f"{found['load']:.1f}/{found['cpus']}",
        "-" if found["busy_users"] is None else shorten(",".join(found["busy_users"]), 30) or "none",
    ]


def _shared_row(group: list[dict[str, Any]]) -> list[str]:
    def known(key: str) -> list[float]:
        return [found[key] for found in group if found[key] is not None]

    worst = {
        "host": shorten(folded(found["host"] for found in group)),
        "free_bytes": min(known("free_bytes"), default=None),
        "clock_offset_s": max(known("clock_offset_s"), key=abs, default=None),
        "load": max(known("load"), default=None),
    }
    columns = zip(*(_row(found | worst) for found in group), strict=True)
    return [cells[0] if len(set(cells)) == 1 else "various" for cells in columns]
