"""Batsim's workloads: JSON with jobs, and profiles that say what each does."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from benchyard.errors import InputError, Place, shorten
from benchyard.traces import tables
from benchyard.traces.model import Trace, TraceJob, gather

_DEEPEST_PROFILE = 50
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def parse(text: str, source: str) -> Trace:
    try:
        top = json.loads(text)
    except json.JSONDecodeError as error:
        place = Place(source, error.lineno, error.colno)
        raise InputError(f"this is not valid JSON: {error.msg.lower()}. Correct it.", place) from None
    except (RecursionError, ValueError):
        raise InputError("this JSON is nested too deeply, or has too long a number.", Place(source)) from None
    items = top.get("jobs")
    profiles = top.get("profiles", {})
    if not isinstance(items, list) or not isinstance(profiles, dict):
        raise InputError('a Batsim workload needs a list "jobs" and an object "profiles".', Place(source))
    jobs = []
    cut = []
    left_out = defaultdict(list)
    known: dict[str, float | None] = {}
    for item, line in zip(items, _lines(text, len(items)), strict=True):
        place = Place(source, line)
        if not isinstance(item, dict) or not {"id", "subtime", "res", "profile"} <= item.keys():
            raise InputError('a job needs "id", "subtime", "res" and "profile".', place)
        submit = tables.required(str(item["subtime"]), "subtime", place)
        size = tables.whole(tables.required(str(item["res"]), "res", place), "res", place)
        walltime = tables.number(str(item.get("walltime")), "walltime", place) or None
        duration = _delay(str(item["profile"]), profiles, known, place)
        if duration is None:
            left_out["has a profile other than a delay, whose duration only Batsim can work out"].append(line)
            continue
        if walltime and duration > walltime:
            cut.append(place)
        jobs.append(TraceJob(str(item["id"]), submit, min(duration, walltime or duration), size, walltime, line=line))
    others = f" So do {len(cut) - 1:,} more." * (len(cut) > 1)
    warnings = [f"{place}: this job ends early, at its walltime, as it would in Batsim.{others}" for place in cut[:1]]
    stated = tables.number(str(top.get("nb_res")), "nb_res", Place(source))
    capacity = tables.whole(stated, "nb_res", Place(source)) if stated else None
    return gather(jobs, "cpu", source, capacity=capacity, nodes=capacity, left_out=left_out, warnings=warnings)


def _lines(text: str, count: int) -> Iterator[int]:
    """The line on which each job begins, which the JSON parser does not keep."""
    decoder = json.JSONDecoder()
    at = text.index("{") + 1
    start = 0
    while text[at := _skip(text, at)] != "}":
        key, at = decoder.raw_decode(text, at)
        at = _skip(text, text.index(":", at) + 1)
        start = at + 1 if key == "jobs" else start
        at = decoder.raw_decode(text, at)[1]
    line = 1
    counted = 0
    for _ in range(count):
        start = _skip(text, start)
        line = line + text.count("\n", counted, start)
        counted = start
        yield line
        start = decoder.raw_decode(text, start)[1]


def _skip(text: str, at: int) -> int:
    gap = _BETWEEN_ITEMS.match(text, at)
    return gap.end() if gap else at


def _delay(
    name: str, profiles: dict[str, Any], known: dict[str, float | None], place: Place, depth: int = 0
) -> float | None:
    """How long a delay or a sequence of delays takes. Other profiles need a model of the platform."""
    if name in known:
        return known[name]
    profile = profiles.get(name)
    if not isinstance(profile, dict) or depth > _DEEPEST_PROFILE:
        problem = "contains itself" if isinstance(profile, dict) else 'is not under "profiles"'
        raise InputError(f'the profile "{shorten(name)}" {problem}. Correct it.', place)
    total = None
    if "delay" in profile:
        total = tables.required(str(profile["delay"]), f'the duration of the profile "{shorten(name)}"', place)
    elif isinstance(profile.get("seq"), list):
        parts = [_delay(str(part), profiles, known, place, depth + 1) for part in profile["seq"]]
        if None not in parts:
            times = tables.required(str(profile.get("repeat", profile.get("nb", 1))), "repeat", place)
            total = tables.required(str(times * sum(filter(None, parts))), "the duration", place)
    known[name] = total
    return total
