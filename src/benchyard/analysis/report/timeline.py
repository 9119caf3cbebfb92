"""Which run was on which host, and when."""

import heapq
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import altair as alt

from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.drawing import LABELS, NEUTRAL_COLOUR, Layers, inline
from benchyard.analysis.charts.pictures import COLOURS
from benchyard.analysis.charts.quantities import level_of, point_labels
from benchyard.analysis.data.labels import title
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import shorten
from benchyard.model.plan import Point
from benchyard.text.hostlist import natural
from benchyard.text.printable import printable
from benchyard.text.units import counted, readable, roughly, scaled

_MOST_BLOCKS = 2000
_MOST_TRACKS = 400  # of all hosts together
_MOST_TRACKS_A_HOST = 32
_MOST_BLOCKS_OUTLINED = 300  # with more, the outlines would hide the blocks
_WIDTH_PX = 900
_SHORTEST_PAUSE_S = 60
_STATUS_COLOURS = {"failed": COLOURS[5], "running": NEUTRAL_COLOUR, "cancelled": "#777777"}
_TASK_COLOURS = [COLOURS[index] for index in (0, 2, 4, 6, 3, 7)]


@dataclass(slots=True)
class _Block:
    """The bar of one run on one host, or of several short ones in a row."""

    start: float
    end: float
    host: str
    kind: str  # what chooses its colour: a task or a status
    run: int  # the first run's row in the table
    count: int = 1
    track: int = 0  # runs that overlap on a host are drawn on different tracks


def figure(view: ResultsView, listed: Sequence[tuple[Point, int, str]], live: bool) -> Figure | None:
    """The timeline of each run's last attempt; none for a single run."""
    passed_colours = _colours_of_passed_runs(view)
    blocks = _blocks(view, listed, live, passed_colours)
    block_count = len(blocks)
    if block_count < 2:
        return None
    blocks.sort(key=lambda block: block.start)
    paused_s = _cut_out_pauses(blocks)
    span_s = max(block.end for block in blocks) or 1
    tracks_by_host = _assign_tracks(blocks)
    hosts = sorted(tracks_by_host, key=natural)[:_MOST_TRACKS]
    tracks = max(1, min(max(tracks_by_host.values()), _MOST_TRACKS // len(hosts), _MOST_TRACKS_A_HOST))
    drawn_hosts = set(hosts)
    blocks = [block for block in blocks if block.host in drawn_hosts]
    for block in blocks:
        block.track %= tracks
    if block_count > _MOST_BLOCKS:
        blocks = _joined(blocks, span_s * len(hosts) * tracks / _MOST_BLOCKS)

    divisor, unit = scaled("s", span_s)
    kinds = {block.kind for block in blocks}
    all_colours = passed_colours | _STATUS_COLOURS
    colours = {level_of("task", kind): colour for kind, colour in all_colours.items() if kind in kinds}
    levels = [level_of("host", host) for host in hosts]
    chart = _draw(levels, tracks, colours, unit, outlined=block_count < _MOST_BLOCKS_OUTLINED)
    blocks.sort(key=lambda block: block.kind == "failed")  # so that they are drawn on top
    rows = [_datum(view, listed, block, span_s, divisor) for block in blocks]
    if block_count <= _MOST_BLOCKS:  # or else a block is of several points
        for row in rows:
            row[LABELS] = point_labels(view.plan, listed[row["run"]][0])
    chart.data = inline(rows)

    note = "Each run's last attempt. Click on one to open it."
    if paused_s:
        note += f" Pauses of {roughly(paused_s)} in all are cut out."
    if len(hosts) < len(tracks_by_host):
        note += f" The first {len(hosts)} of {len(tracks_by_host):,} hosts are drawn."
    return Figure("Runs on hosts", note, chart)


def _colours_of_passed_runs(view: ResultsView) -> dict[str, str]:
    """A colour for each task, if there are a few and none has the name of a status. Otherwise, one for all."""
    tasks = list(dict.fromkeys(view.plan.tasks[point.task].name for point in view.points))
    if 1 < len(tasks) <= len(_TASK_COLOURS) and _STATUS_COLOURS.keys().isdisjoint(tasks):
        return dict(zip(tasks, _TASK_COLOURS, strict=False))
    return {"passed": COLOURS[0]}


def _blocks(
    view: ResultsView, listed: Sequence[tuple[Point, int, str]], live: bool, coloured_tasks: Collection[str]
) -> list[_Block]:
    """Without a `live` controller, nothing says until when an unfinished run went on, so it has no block."""
    blocks = []
    now = time.time()
    for row, (point, repeat, run_id) in enumerate(listed):
        run = view.outcome(point, run_id)
        if run and run.started and run.ended:
            task = view.plan.tasks[point.task].name
            kind = task if run.status == "passed" and task in coloured_tasks else run.status
            blocks += [_Block(run.started, max(run.started, run.ended), host, kind, row) for host in run.hosts]
        elif live and (began := view.journal_state.began_at(run_id)):
            hosts = view.row(point, repeat, run_id)["hosts"]
            blocks += [_Block(began, max(began, now), host, "running", row) for host in hosts]
    return blocks


def _cut_out_pauses(blocks: Sequence[_Block]) -> float:
    """Counts time from the first start and without long pauses, and returns their length in all.

    A campaign that was resumed a week later would otherwise be two thin lines.
    """
    origin = blocks[0].start
    idle_before_s = []
    latest_end = origin
    for block in blocks:
        idle_before_s.append(max(0.0, block.start - latest_end))
        latest_end = max(latest_end, block.end)
    busy_s = latest_end - origin - sum(idle_before_s)
    paused_s = 0.0
    for block, idle_s in zip(blocks, idle_before_s, strict=True):
        if idle_s > max(_SHORTEST_PAUSE_S, busy_s / 2):
            paused_s += idle_s
        block.start = block.start - origin - paused_s
        block.end = block.end - origin - paused_s
    return paused_s


def _assign_tracks(blocks: Sequence[_Block]) -> dict[str, int]:
    """Gives runs that overlap on a host a track each, and returns how many each host needs."""
    heaps_by_host: dict[str, list[tuple[float, int]]] = {}  # when each track is free again, and its number
    for block in blocks:
        heap = heaps_by_host.setdefault(block.host, [])
        if heap and heap[0][0] <= block.start:
            _, block.track = heapq.heappop(heap)
        else:
            block.track = len(heap)
        heapq.heappush(heap, (block.end, block.track))
    return {host: len(heap) for host, heap in heaps_by_host.items()}


def _joined(blocks: Sequence[_Block], interval_s: float) -> list[_Block]:
    """Joins the blocks of one kind that start on one track in the same interval."""
    joined: dict[tuple[str, int, str, int], _Block] = {}
    for block in blocks:
        key = block.host, block.track, block.kind, math.floor(block.start / interval_s)
        if key in joined:
            joined[key].end = max(joined[key].end, block.end)
            joined[key].count += 1
        else:
            joined[key] = block
    return list(joined.values())


def _datum(
    view: ResultsView, listed: Sequence[tuple[Point, int, str]], block: _Block, span_s: float, divisor: float
) -> dict[str, Any]:
    point, repeat, _ = listed[block.run]
    name = shorten(title(view.plan, point, repeat), 200)
    if block.count > 1:
        name += f" and {counted(block.count - 1, 'more run')}"
    visible_end = max(block.end, block.start + span_s / _WIDTH_PX)  # at least a pixel wide
    return {
        "host": level_of("host", block.host),
        "track": block.track,
        "start": round(block.start / divisor, 5),
        "end": round(visible_end / divisor, 5),
        "kind": level_of("task", block.kind),
        "run": block.run,
        "tip": printable(f"{name}\n{readable(block.end - block.start, 's')} on {block.host}"),
    }


def _draw(hosts: list[str], tracks: int, colours: dict[str, str], unit: str, outlined: bool) -> Layers:
    legend = alt.Legend(orient="top", offset=10, symbolType="square", columns=5)
    names = alt.Axis(ticks=False, domain=False, labelPadding=6, labelOverlap="greedy")
    bars = alt.Chart().mark_rect(stroke="white", strokeWidth=0.6 if outlined else 0.0, cursor="pointer", aria=False)
    bars = bars.encode(
        x=alt.X("start:Q", title=f"time ({unit})", scale=alt.Scale(nice=False), axis=alt.Axis(tickCount=8)),
        x2="end",
        y=alt.Y("host:N", title=None, scale=alt.Scale(domain=hosts, paddingInner=0.15), axis=names),
        yOffset=alt.YOffset("track:O", scale=alt.Scale(domain=list(range(tracks)), paddingInner=0.08)),
        color=alt.Color(
            "kind:N", title=None, scale=alt.Scale(domain=[*colours], range=[*colours.values()]), legend=legend
        ),
        tooltip="tip:N",
    )
    wanted_height = len(hosts) * max(34, 18 * tracks)
    greatest_height = max(640, 2 * len(hosts))
    return Layers(layer=[bars], width=_WIDTH_PX, height=min(wanted_height, greatest_height))
