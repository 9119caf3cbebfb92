"""Charts of simulations. Each is drawn from a bounded number of marks, however long the trace."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import altair as alt
import numpy as np
from numpy.typing import NDArray

from benchyard.analysis.charts.drawing import inline
from benchyard.analysis.charts.pictures import COLOURS
from benchyard.analysis.charts.scales import log_ticks
from benchyard.traces.model import NOUNS
from benchyard.traces.simulator.placements import bits
from benchyard.traces.simulator.result import MOST_STARTS_KEPT, SimulationResult

Floats = NDArray[np.float64]
# By the label of each simulation.
Results = Mapping[str, SimulationResult]
_WIDTH = 720
# Of a curve: one for every two pixels.
_STEPS = 360
# More rectangles, or more colours, could not be told apart.
_MOST_BOXES = 4000
_MOST_SIZES = 8


class _TimeUnit(NamedTuple):
    seconds: int
    name: str


class _GanttBox(NamedTuple):
    """A job on consecutive devices, from `low` up to but not including `high`."""

    start_s: float
    end_s: float
    low: int
    high: int
    position: int  # the job's, in the trace


class _GanttPanel(NamedTuple):
    boxes: list[_GanttBox]
    complete_until_s: float


def draw(results: Results) -> dict[str, Any]:
    """The charts, by the names of their files. All results are of one trace, which has jobs, on one cluster."""
    return {
        "completion": _completion(results),
        "utilization": _utilization(results),
        "gantt": _gantt(results),
        "demand": _demand(_first(results)),
    }


def _first(results: Results) -> SimulationResult:
    return next(iter(results.values()))


def _last_end_s(results: Results) -> float:
    return max(max(result.end_s) for result in results.values())


def _time_unit(length_s: float) -> _TimeUnit:
    """The largest of which an axis this long has at least four."""
    for unit in (_TimeUnit(86400, "days"), _TimeUnit(3600, "hours"), _TimeUnit(60, "minutes")):
        if length_s >= 4 * unit.seconds:
            return unit
    return _TimeUnit(1, "seconds")


def _time_axis(field: str, length_s: float) -> alt.X:
    unit = _time_unit(length_s)
    scale = alt.Scale(domain=[0, length_s / unit.seconds], nice=False)
    title = f"{unit.name} since the first job arrived"
    return alt.X(f"{field}:Q", title=title, scale=scale, axis=alt.Axis(tickCount=10))


def _colour_by_policy(results: Results, legend: bool) -> alt.Color:
    scale = alt.Scale(domain=list(results), range=list(COLOURS))
    return alt.Color("policy:N", scale=scale, legend=alt.Legend(title=None, symbolType="stroke") if legend else None)


def _panel_by_policy(results: Results) -> alt.Facet:
    header = alt.Header(title=None, labelOrient="top", labelAnchor="start", labelPadding=4)
    return alt.Facet("policy:N", columns=1, sort=list(results), header=header, spacing=14)


def _completion(results: Results) -> Any:
    sorted_times = {name: np.sort(result.completion_s()) for name, result in results.items()}
    longest_s = max(float(times[-1]) for times in sorted_times.values())
    least_positive_s = min(float(times[times > 0].min(initial=longest_s)) for times in sorted_times.values())
    # The axis is logarithmic, so it begins above zero. It spans six decades at most.
    left_s = max(longest_s / 1e6, least_positive_s) or 1
    right_s = max(longest_s, left_s)
    rows = []
    for name, times in sorted_times.items():
        ranks = np.unique(np.linspace(0, len(times) - 1, _STEPS).round().astype(int))
        steps = [(times[0], 0), *((times[rank], (rank + 1) / len(times)) for rank in ranks), (longest_s, 1)]
        for time_s, share in steps:
            rows.append({"policy": name, "s": max(float(time_s), left_s), "share": float(share)})
    scale = alt.Scale(type="log", domain=[left_s / 1.1, right_s * 1.1], nice=False)
    ticks = [tick for tick in log_ticks(left_s, right_s) if left_s <= tick <= longest_s]
    axis = alt.Axis(values=ticks, format=",~r") if len(ticks) > 1 else alt.Axis()
    return (
        alt.Chart(inline(rows), title="Completion times", width=560, height=320)
        .mark_line(interpolate="step-after", strokeWidth=2)
        .encode(
            alt.X("s:Q", title="seconds from arrival to end", scale=scale, axis=axis),
            alt.Y("share:Q", title="jobs ended by then", axis=alt.Axis(format="%")),
            _colour_by_policy(results, legend=True),
            alt.Order("share:Q"),
        )
    )


def _devices_in_use(starts: Floats, ends: Floats, sizes: Floats, length_s: float) -> Iterator[tuple[float, float]]:
    """For each step of a curve: its time, in the axis's unit, and the mean number of devices until the next."""
    edges = np.linspace(0, length_s, _STEPS + 1)
    times = np.concatenate([starts, ends, edges[-1:]])
    changes = np.concatenate([sizes, -sizes, [0]])
    order = np.argsort(times, kind="stable")
    times = times[order]
    levels = np.cumsum(changes[order])
    area = np.concatenate([[0], np.cumsum(levels[:-1] * np.diff(times))])
    means = (np.diff(np.interp(edges, times, area)) / np.diff(edges)).round(4).tolist()
    means.append(means[-1])  # to close the line
    return zip((edges / _time_unit(length_s).seconds).tolist(), means, strict=True)


def _utilization(results: Results) -> Any:
    trace = _first(results).trace
    capacity = _first(results).cluster.capacity
    origin_s = trace.jobs[0].submit_s
    sizes = np.array([job.size for job in trace.jobs], float)
    length_s = (_last_end_s(results) - origin_s) or 1
    rows: list[dict[str, Any]] = []
    for name, result in results.items():
        starts, ends, positions = np.array(result.periods).reshape(-1, 3).T
        for time, used in _devices_in_use(starts - origin_s, ends - origin_s, sizes[positions.astype(int)], length_s):
            rows.append({"policy": name, "t": time, "used": used / capacity})
    title = alt.Title("Utilisation", subtitle=f"The share of the {capacity:,} {NOUNS[trace.unit]}s that jobs hold")
    scale = alt.Scale(domain=[0, max(1, *(row["used"] for row in rows))], nice=False)
    return (
        alt.Chart(inline(rows), title=title, width=_WIDTH, height=90 if len(results) > 1 else 240)
        .mark_area(interpolate="step-after", opacity=0.85)
        .encode(
            _time_axis("t", length_s),
            alt.Y("used:Q", title=None, axis=alt.Axis(format="%", tickCount=3), scale=scale, stack=None),
            _colour_by_policy(results, legend=False),
            _panel_by_policy(results),
        )
    )


def _size_classes(sizes: Floats) -> list[tuple[float, float]]:
    """The least and the largest size of each class of jobs. Where there are few sizes, each is a class."""
    distinct = np.unique(sizes)
    if len(distinct) <= _MOST_SIZES:
        return [(size, size) for size in distinct]
    tops = np.unique(np.geomspace(distinct[0], distinct[-1], _MOST_SIZES).round())
    return [(below + 1, top) for below, top in itertools.pairwise([tops[0] - 1, *tops])]


def _demand(result: SimulationResult) -> Any:
    noun = NOUNS[result.trace.unit]
    starts, durations, sizes = np.array(
        [(job.submit_s, job.duration_s, job.size) for job in result.trace.jobs], float
    ).T
    starts -= starts[0]
    ends = starts + durations
    length_s = float(ends.max()) or 1
    rows = []
    names = []
    for rank, (least, largest) in enumerate(_size_classes(sizes)):
        name = f"{largest:,.0f}" if least == largest else f"{least:,.0f} to {largest:,.0f}"
        names.append(name)
        in_class = (sizes >= least) & (sizes <= largest)
        for time, used in _devices_in_use(starts[in_class], ends[in_class], sizes[in_class], length_s):
            rows.append({"size": name, "rank": rank, "t": time, "used": used})
    areas = (
        alt.Chart(inline(rows))
        .mark_area(interpolate="step-after")
        .encode(
            _time_axis("t", length_s),
            alt.Y("used:Q", title=f"{noun}s"),
            alt.Color("size:O", title=f"{noun}s of the job", scale=alt.Scale(domain=names, scheme="viridis")),
            alt.Order("rank:Q"),
        )
    )
    limit = alt.Chart(inline([{"used": result.cluster.capacity}])).mark_rule(strokeDash=[6, 4], color=COLOURS[5])
    title = alt.Title("Demand", subtitle="What jobs would hold if none had to wait. The dashed line is the cluster.")
    return alt.layer(areas, limit.encode(y="used:Q"), title=title).properties(width=_WIDTH, height=260)


def _consecutive(devices: Sequence[int]) -> list[range]:
    """Sorted numbers as the fewest ranges."""
    ranges: list[range] = []
    for device in devices:
        if ranges and ranges[-1].stop == device:
            ranges[-1] = range(ranges[-1].start, device + 1)
        else:
            ranges.append(range(device, device + 1))
    return ranges


def _gantt_panel(result: SimulationResult) -> _GanttPanel:
    """The boxes of the earliest starts."""
    periods = np.array(result.periods).reshape(-1, 3)
    last_start_s = result.earliest_starts[-1].time_s
    early_periods = periods[periods[:, 0] <= last_start_s].tolist()
    ends_s = {(start_s, int(position)): end_s for start_s, end_s, position in early_periods}
    first_device_of = [0, *itertools.accumulate(result.cluster.devices)]
    free_from_s = np.full(result.cluster.capacity, -np.inf)
    boxes: list[_GanttBox] = []
    for start_s, position, masks in result.earliest_starts:
        if len(boxes) > _MOST_BOXES:
            return _GanttPanel(boxes, start_s)
        end_s = ends_s[start_s, position]
        if masks:
            devices = sorted(first_device_of[node] + bit for node, mask in masks.items() for bit in bits(mask))
        else:
            # Under `count` jobs have no place, so they are drawn on the lowest devices that are free.
            lowest_free = np.flatnonzero(free_from_s <= start_s)[: result.trace.jobs[position].size]
            free_from_s[lowest_free] = end_s
            devices = lowest_free.tolist()
        boxes += [_GanttBox(start_s, end_s, part.start, part.stop, position) for part in _consecutive(devices)]
    return _GanttPanel(boxes, last_start_s if len(periods) > MOST_STARTS_KEPT else math.inf)


def _gantt(results: Results) -> Any:
    trace = _first(results).trace
    capacity = _first(results).cluster.capacity
    panels = {name: _gantt_panel(result) for name, result in results.items()}
    origin_s = trace.jobs[0].submit_s
    last_end_s = _last_end_s(results)
    drawn_until_s = min(last_end_s, *(panel.complete_until_s for panel in panels.values()))
    length_s = (drawn_until_s - origin_s) or (last_end_s - origin_s) or 1
    unit_s = _time_unit(length_s).seconds
    height = min(260, max(70, 16 * capacity))
    edge_width = 0.5 if height >= 6 * capacity else 0  # edges would hide boxes that are only a few pixels high
    rows = []
    for name, panel in panels.items():
        for box in panel.boxes:
            rows.append(
                {
                    "policy": name,
                    "from": min(box.start_s - origin_s, length_s) / unit_s,
                    "to": min(box.end_s - origin_s, length_s) / unit_s,
                    "low": box.low,
                    "high": box.high,
                    "job": box.position % len(COLOURS),
                    "edge": edge_width,
                }
            )
    subtitle = "A job has the same colour in every panel." if len(results) > 1 else "Colours tell jobs apart."
    if drawn_until_s < last_end_s:
        subtitle += " Only the beginning is drawn."
    scale = alt.Scale(domain=[0, capacity], nice=False)
    opacity = 0.6 if any(result.placement == "pack" for result in results.values()) else 0.9
    return (
        alt.Chart(inline(rows), title=alt.Title("Schedule", subtitle=subtitle), width=_WIDTH, height=height)
        .mark_rect(stroke="white", opacity=opacity)
        .encode(
            _time_axis("from", length_s),
            alt.X2("to:Q"),
            alt.Y("low:Q", title=NOUNS[trace.unit], scale=scale, axis=alt.Axis(grid=False, tickMinStep=1)),
            alt.Y2("high:Q"),
            alt.Color("job:N", legend=None),
            alt.StrokeWidth("edge:Q", scale=None),
            _panel_by_policy(results),
        )
    )
