"""Charts of simulations. Each is drawn from a bounded number of marks, however long the trace."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import altair as alt
import numpy as np
from numpy.typing import NDArray

from benchyard.analysis.charts.drawing import inline
from benchyard.analysis.charts.pictures import COLOURS
from benchyard.analysis.charts.scales import log_ticks
from benchyard.traces.model import NOUNS
from benchyard.traces.simulator.placements import bits
from benchyard.traces.simulator.result import MOST_STRETCHES_KEPT, SimulationResult

Floats = NDArray[np.float64]
Outcomes = Mapping[str, SimulationResult]
_WIDTH = 720
_STEPS = 360
_MOST_BOXES = 4000
_MOST_SIZES = 8


def draw(outcomes: Outcomes) -> dict[str, Any]:
    """By the name of its file. All outcomes are of one trace, which has jobs, on one cluster."""
    return {
        "completion": _completion(outcomes),
        "utilization": _utilization(outcomes),
        "gantt": _gantt(outcomes),
        "demand": _demand(_first(outcomes)),
    }


def _first(outcomes: Outcomes) -> SimulationResult:
    return next(iter(outcomes.values()))


def _unit(length_s: float) -> tuple[int, str]:
    units = ((86400, "days"), (3600, "hours"), (60, "minutes"))
    return next((unit for unit in units if length_s >= 4 * unit[0]), (1, "seconds"))


def _time_axis(field: str, length_s: float) -> alt.X:
    size, name = _unit(length_s)
    scale = alt.Scale(domain=[0, length_s / size], nice=False)
    return alt.X(f"{field}:Q", title=f"{name} since the first job arrived", scale=scale, axis=alt.Axis(tickCount=10))


def _by_policy(outcomes: Outcomes, legend: bool) -> alt.Color:
    scale = alt.Scale(domain=list(outcomes), range=list(COLOURS))
    return alt.Color("policy:N", scale=scale, legend=alt.Legend(title=None, symbolType="stroke") if legend else None)


def _panels(outcomes: Outcomes) -> alt.Facet:
    header = alt.Header(title=None, labelOrient="top", labelAnchor="start", labelPadding=4)
    return alt.Facet("policy:N", columns=1, sort=list(outcomes), header=header, spacing=14)


def _completion(outcomes: Outcomes) -> Any:
    times = {name: np.sort(outcome.completion_s()) for name, outcome in outcomes.items()}
    longest = max(float(values[-1]) for values in times.values())
    least = max(longest / 1e6, min(float(values[values > 0].min(initial=longest)) for values in times.values())) or 1
    rows = []
    for name, values in times.items():
        picks = np.unique(np.linspace(0, len(values) - 1, _STEPS).round().astype(int))
        steps = [(values[0], 0), *((values[at], (at + 1) / len(values)) for at in picks), (longest, 1)]
        rows += [{"policy": name, "s": max(float(time), least), "share": float(share)} for time, share in steps]
    scale = alt.Scale(type="log", domain=[least / 1.1, max(longest, least) * 1.1], nice=False)
    ticks = [tick for tick in log_ticks(least, max(longest, least)) if least <= tick <= longest]
    axis = alt.Axis(values=ticks, format=",~r") if len(ticks) > 1 else alt.Axis()
    return (
        alt.Chart(inline(rows), title="Completion times", width=560, height=320)
        .mark_line(interpolate="step-after", strokeWidth=2)
        .encode(
            alt.X("s:Q", title="seconds from arrival to end", scale=scale, axis=axis),
            alt.Y("share:Q", title="jobs ended by then", axis=alt.Axis(format="%")),
            _by_policy(outcomes, legend=True),
            alt.Order("share:Q"),
        )
    )


def _in_use(starts: Floats, ends: Floats, sizes: Floats, edges: Floats) -> list[float]:
    """The mean number of devices between each edge and the next, and the last once more to close the line."""
    times = np.concatenate([starts, ends, edges[-1:]])
    changes = np.concatenate([sizes, -sizes, [0]])
    order = np.argsort(times, kind="stable")
    times = times[order]
    levels = np.cumsum(changes[order])
    area = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times))])
    means = (np.diff(np.interp(edges, times, area)) / np.diff(edges)).round(4).tolist()
    return [*means, means[-1]]


def _utilization(outcomes: Outcomes) -> Any:
    trace = _first(outcomes).trace
    cluster = _first(outcomes).cluster
    origin = trace.jobs[0].submit_s
    sizes = np.array([job.size for job in trace.jobs], float)
    length = max(max(outcome.end_s) for outcome in outcomes.values()) - origin or 1
    edges = np.linspace(0, length, _STEPS + 1)
    rows = []
    for name, outcome in outcomes.items():
        starts, ends, jobs = np.array(outcome.stretches).reshape(-1, 3).T
        used = _in_use(starts - origin, ends - origin, sizes[jobs.astype(int)], edges)
        times = (edges / _unit(length)[0]).tolist()
        rows += [{"policy": name, "t": t, "used": n / cluster.capacity} for t, n in zip(times, used, strict=True)]
    title = alt.Title(
        "Utilisation", subtitle=f"The share of the {cluster.capacity:,} {NOUNS[trace.unit]}s that jobs hold"
    )
    scale = alt.Scale(domain=[0, max(1, *(row["used"] for row in rows))], nice=False)
    return (
        alt.Chart(inline(rows), title=title, width=_WIDTH, height=90 if len(outcomes) > 1 else 240)
        .mark_area(interpolate="step-after", opacity=0.85)
        .encode(
            _time_axis("t", length),
            alt.Y("used:Q", title=None, axis=alt.Axis(format="%", tickCount=3), scale=scale, stack=None),
            _by_policy(outcomes, legend=False),
            _panels(outcomes),
        )
    )


def _demand(outcome: SimulationResult) -> Any:
    jobs = outcome.trace.jobs
    noun = NOUNS[outcome.trace.unit]
    starts, durations, sizes = np.array([(job.submit_s, job.duration_s, job.size) for job in jobs], float).T
    starts -= starts[0]
    length = float((starts + durations).max()) or 1
    edges = np.linspace(0, length, _STEPS + 1)
    tops = np.unique(sizes)
    exact = len(tops) <= _MOST_SIZES
    if not exact:
        tops = np.unique(np.geomspace(tops[0], tops[-1], _MOST_SIZES).round())
    rows = []
    names = []
    for rank, (below, top) in enumerate(itertools.pairwise([tops[0] - 1, *tops])):
        names.append(f"{top:,.0f}" if exact or top == below + 1 else f"{below + 1:,.0f} to {top:,.0f}")
        some = (sizes > below) & (sizes <= top)
        used = _in_use(starts[some], (starts + durations)[some], sizes[some], edges)
        times = (edges / _unit(length)[0]).tolist()
        rows += [{"size": names[-1], "rank": rank, "t": t, "used": n} for t, n in zip(times, used, strict=True)]
    areas = (
        alt.Chart(inline(rows))
        .mark_area(interpolate="step-after")
        .encode(
            _time_axis("t", length),
            alt.Y("used:Q", title=f"{noun}s"),
            alt.Color("size:O", title=f"{noun}s of the job", scale=alt.Scale(domain=names, scheme="viridis")),
            alt.Order("rank:Q"),
        )
    )
    limit = alt.Chart(inline([{"used": outcome.cluster.capacity}])).mark_rule(strokeDash=[6, 4], color=COLOURS[5])
    title = alt.Title("Demand", subtitle="What jobs would hold if none had to wait. The dashed line is the cluster.")
    return alt.layer(areas, limit.encode(y="used:Q"), title=title).properties(width=_WIDTH, height=260)


def _ranges(devices: Sequence[int]) -> Iterator[tuple[int, int]]:
    for _, group in itertools.groupby(enumerate(devices), lambda item: item[1] - item[0]):
        run = list(group)
        yield run[0][1], run[-1][1] + 1


def _boxes(outcome: SimulationResult) -> tuple[list[tuple[float, float, int, int, int]], float]:
    """Start, end, range of devices and job for the earliest stretches, and the time up to which that is all."""
    stretches = np.array(outcome.stretches).reshape(-1, 3)
    early = stretches[stretches[:, 0] <= outcome.places[-1][0]].tolist()
    ends = {(start, int(job)): end for start, end, job in early}
    firsts = [0, *itertools.accumulate(outcome.cluster.devices)]
    # Under `count` jobs have no place, so they are drawn on the lowest devices that are free.
    free_from = np.full(outcome.cluster.capacity, -np.inf)
    boxes: list[tuple[float, float, int, int, int]] = []
    for start, job, spot in outcome.places:
        if len(boxes) > _MOST_BOXES:
            return boxes, start
        end = ends[start, job]
        if spot:
            devices = sorted(firsts[node] + bit for node, mask in spot.items() for bit in bits(mask))
        else:
            lowest = np.flatnonzero(free_from <= start)[: outcome.trace.jobs[job].size]
            free_from[lowest], devices = end, lowest.tolist()
        boxes += [(start, end, low, high, job) for low, high in _ranges(devices)]
    return boxes, outcome.places[-1][0] if len(stretches) > MOST_STRETCHES_KEPT else np.inf


def _gantt(outcomes: Outcomes) -> Any:
    trace = _first(outcomes).trace
    cluster = _first(outcomes).cluster
    drawn = {name: _boxes(outcome) for name, outcome in outcomes.items()}
    origin = trace.jobs[0].submit_s
    last = max(max(outcome.end_s) for outcome in outcomes.values())
    cut = min(last, *(until for _, until in drawn.values()))
    length = cut - origin or last - origin or 1
    size = _unit(length)[0]
    height = min(260, max(70, 16 * cluster.capacity))
    rows = []
    for name, (boxes, _) in drawn.items():
        for start, end, low, high, job in boxes:
            left, right = (min(time - origin, length) / size for time in (start, end))
            box = {"from": left, "to": right, "low": low, "high": high, "job": job % len(COLOURS)}
            rows.append({"policy": name, **box, "edge": 0.5 if height >= 6 * cluster.capacity else 0})
    notes = ["A job has the same colour in every panel." if len(outcomes) > 1 else "Colours tell jobs apart."]
    notes += ["Only the beginning is drawn."] * (cut < last)
    scale = alt.Scale(domain=[0, cluster.capacity], nice=False)
    title = alt.Title("Schedule", subtitle=" ".join(notes))
    opacity = 0.6 if any(outcome.placement == "pack" for outcome in outcomes.values()) else 0.9
    return (
        alt.Chart(inline(rows), title=title, width=_WIDTH, height=height)
        .mark_rect(stroke="white", opacity=opacity)
        .encode(
            _time_axis("from", length),
            alt.X2("to:Q"),
            alt.Y("low:Q", title=NOUNS[trace.unit], scale=scale, axis=alt.Axis(grid=False, tickMinStep=1)),
            alt.Y2("high:Q"),
            alt.Color("job:N", legend=None),
            alt.StrokeWidth("edge:Q", scale=None),
            _panels(outcomes),
        )
    )
