"""Batsim's workloads: JSON with jobs, and profiles that say what each does."""

import json
import re
from collections.abc import Iterator
from typing import Any

from benchyard.errors import InputError, Place, shorten
from benchyard.traces.model import Trace, TraceJob, gather
from benchyard.traces.tables.numbers import read_number, required_number, whole_number

# A profile that is nested more deeply is taken to contain itself.
_DEEPEST_PROFILE = 50
_BETWEEN_ITEMS = re.compile(r"[\s,]*")
_NOT_A_DELAY = "has a profile other than a delay, whose duration only Batsim can work out"


def parse(text: str, source: str) -> Trace:
    workload = _decode(text, source)
    items = workload.get("jobs")
    definitions = workload.get("profiles", {})
    if not isinstance(items, list) or not isinstance(definitions, dict):
        raise InputError('a Batsim workload needs a list "jobs" and an object "profiles".', Place(source))
    profiles = _Profiles(definitions)
    jobs = []
    cut_short: list[Place] = []
    left_out_lines = []
    for item, line in zip(items, _job_lines(text, len(items)), strict=True):
        place = Place(source, line)
        if not isinstance(item, dict) or not {"id", "subtime", "res", "profile"} <= item.keys():
            raise InputError('a job needs "id", "subtime", "res" and "profile".', place)
        submit_s = required_number(str(item["subtime"]), "subtime", place)
        size = whole_number(required_number(str(item["res"]), "res", place), "res", place)
        walltime_s = read_number(str(item.get("walltime")), "walltime", place) or None
        duration_s = profiles.duration_s(str(item["profile"]), place)
        if duration_s is None:
            left_out_lines.append(line)
            continue
        if walltime_s and duration_s > walltime_s:
            duration_s = walltime_s
            cut_short.append(place)
        jobs.append(TraceJob(str(item["id"]), submit_s, duration_s, size, walltime_s, line=line))
    stated = read_number(str(workload.get("nb_res")), "nb_res", Place(source))
    capacity = whole_number(stated, "nb_res", Place(source)) if stated else None
    return gather(
        jobs,
        "cpu",
        source,
        capacity=capacity,
        nodes=capacity,
        left_out={_NOT_A_DELAY: left_out_lines},
        warnings=_walltime_warnings(cut_short),
    )


def _decode(text: str, source: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = Place(source, error.lineno, error.colno)
        raise InputError(f"this is not valid JSON: {error.msg.lower()}. Correct it.", place) from None
    except (RecursionError, ValueError):
        raise InputError("this JSON is nested too deeply, or has too long a number.", Place(source)) from None


def _walltime_warnings(cut_short: list[Place]) -> list[str]:
    if not cut_short:
        return []
    warning = f"{cut_short[0]}: this job ends early, at its walltime, as it would in Batsim."
    if len(cut_short) > 1:
        warning += f" So do {len(cut_short) - 1:,} more."
    return [warning]


def _job_lines(text: str, count: int) -> Iterator[int]:
    """The line on which each job begins, which the JSON parser does not keep."""
    decoder = json.JSONDecoder()
    offset = _start_of_jobs(text, decoder)
    line = 1
    counted_to = 0
    for _ in range(count):
        offset = _next_item(text, offset)
        line += text.count("\n", counted_to, offset)
        counted_to = offset
        yield line
        _, offset = decoder.raw_decode(text, offset)


def _start_of_jobs(text: str, decoder: json.JSONDecoder) -> int:
    """The offset just inside the list "jobs". If the key is repeated, the last counts, as for the parser."""
    start = 0
    offset = _next_item(text, text.index("{") + 1)
    while text[offset] != "}":
        key, offset = decoder.raw_decode(text, offset)
        offset = _next_item(text, text.index(":", offset) + 1)
        if key == "jobs":
            start = offset + 1
        _, offset = decoder.raw_decode(text, offset)
        offset = _next_item(text, offset)
    return start


def _next_item(text: str, offset: int) -> int:
    gap = _BETWEEN_ITEMS.match(text, offset)
    return gap.end() if gap else offset


class _Profiles:
    """Works out how long the profiles of a workload take, once for each."""

    def __init__(self, definitions: dict[str, Any]) -> None:
        self._definitions = definitions
        self._durations_s: dict[str, float | None] = {}

    def duration_s(self, name: str, place: Place, depth: int = 0) -> float | None:
        """Of a delay, or a sequence of delays. None for other profiles, which need a model of the platform."""
        if name not in self._durations_s:
            self._durations_s[name] = self._work_out(name, place, depth)
        return self._durations_s[name]

    def _work_out(self, name: str, place: Place, depth: int) -> float | None:
        profile = self._definitions.get(name)
        if not isinstance(profile, dict):
            raise InputError(f'the profile "{shorten(name)}" is not under "profiles". Correct it.', place)
        if depth > _DEEPEST_PROFILE:
            raise InputError(f'the profile "{shorten(name)}" contains itself. Correct it.', place)
        if "delay" in profile:
            return required_number(str(profile["delay"]), f'the duration of the profile "{shorten(name)}"', place)
        if not isinstance(profile.get("seq"), list):
            return None
        parts_s = [self.duration_s(str(part), place, depth + 1) for part in profile["seq"]]
        if None in parts_s:
            return None
        repeats = required_number(str(profile.get("repeat", profile.get("nb", 1))), "repeat", place)
        total_s = repeats * sum(part_s or 0 for part_s in parts_s)
        return required_number(str(total_s), "the duration", place)  # for the check of its size
