"""Which run was on which host, and when."""

import heapq
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import altair as alt

from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.drawing import Layers, inline
from benchyard.analysis.charts.pictures import COLOURS
from benchyard.analysis.charts.quantities import level_of
from benchyard.analysis.data.labels import title
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import shorten
from benchyard.model.plan import Point
from benchyard.text.hostlist import natural
from benchyard.text.printable import printable
from benchyard.text.units import counted, readable, roughly, scaled

_MOST_BLOCKS = 2000
_MOST_LANES = 400
_PAUSE_S = 60
_STATES = {"failed": COLOURS[5], "running": "#c9ced6", "cancelled": "#777777"}
_TASKS = [COLOURS[at] for at in (0, 2, 4, 6, 3, 7)]


@dataclass(slots=True)
class _Block:
    """One run on one host, or several short ones in a row. `run` is the first one's place in the table."""

    start: float
    end: float
    host: str
    kind: str
    run: int
    count: int = 1
    lane: int = 0


def figure(view: ResultsView, listed: Sequence[tuple[Point, int, str]], live: bool) -> Figure | None:
    """Of each run's last attempt. Without a `live` controller, nothing says until when a run went on."""
    tasks = list(dict.fromkeys(view.plan.tasks[point.task].name for point in view.points))
    kinds = dict(zip(tasks, _TASKS, strict=False)) if 1 < len(tasks) <= len(_TASKS) else {"passed": COLOURS[0]}
    kinds = {"passed": COLOURS[0]} if kinds.keys() & _STATES else kinds
    blocks = []
    now = time.time()
    for at, (point, repeat, run_id) in enumerate(listed):
        run = view.journal_state.outcome(run_id)
        task = view.plan.tasks[point.task].name
        if run and run.started and run.ended:
            kind = task if run.status == "passed" and task in kinds else run.status
            blocks += [_Block(run.started, max(run.started, run.ended), host, kind, at) for host in run.hosts]
        elif live and (began := view.journal_state.began_at(run_id)):
            hosts = view.row(point, repeat, run_id)["hosts"]
            blocks += [_Block(began, max(began, now), host, "running", at) for host in hosts]
    if len(blocks) < 2:
        return None
    blocks.sort(key=lambda block: block.start)
    paused_s = _close_pauses(blocks)
    span_s = max(block.end for block in blocks) or 1
    lanes = _lanes(blocks)
    hosts = sorted(lanes, key=natural)[:_MOST_LANES]
    depth = max(1, min(max(lanes.values()), _MOST_LANES // len(hosts), 32))
    total = len(blocks)
    drawn = set(hosts)
    blocks = [block for block in blocks if block.host in drawn]
    if total > _MOST_BLOCKS:
        blocks = _joined(blocks, depth, span_s * len(hosts) * depth / _MOST_BLOCKS)
    divisor, unit = scaled("s", span_s)
    rows = []
    for block in sorted(blocks, key=lambda block: block.kind == "failed"):
        what = shorten(title(view.plan, *listed[block.run][:2]), 200)
        what += f" and {counted(block.count - 1, 'more run')}" * (block.count > 1)
        start, end = (
            round(moment / divisor, 5) for moment in (block.start, max(block.end, block.start + span_s / 900))
        )
        tip = printable(f"{what}\n{readable(block.end - block.start, 's')} on {block.host}")
        place = {"host": level_of("host", block.host), "lane": block.lane % depth, "start": start, "end": end}
        rows.append({**place, "kind": level_of("task", block.kind), "run": block.run, "tip": tip})
    present = {block.kind for block in blocks}
    colours = {level_of("task", kind): colour for kind, colour in (kinds | _STATES).items() if kind in present}
    chart = _draw([level_of("host", host) for host in hosts], depth, colours, unit, apart=total < 300)
    chart.data = inline(rows)
    note = "Each run's last attempt. Click on one to open it."
    note += f" Pauses of {roughly(paused_s)} in all are cut out." * bool(paused_s)
    note += f" The first {len(hosts)} of {len(lanes):,} hosts are drawn." * (len(hosts) < len(lanes))
    return Figure("Runs on hosts", note, chart)


def _close_pauses(blocks: Sequence[_Block]) -> float:
    """Counts time from the first start. A campaign resumed a week later would otherwise be two thin lines."""
    gaps = []
    reach = blocks[0].start
    for block in blocks:
        gaps.append(max(0.0, block.start - reach))
        reach = max(reach, block.end)
    origin = blocks[0].start
    paused_s = 0.0
    busy_s = reach - blocks[0].start - sum(gaps)
    for block, gap in zip(blocks, gaps, strict=True):
        paused_s += gap if gap > max(_PAUSE_S, busy_s / 2) else 0
        block.start = block.start - origin - paused_s
        block.end = block.end - origin - paused_s
    return paused_s


def _lanes(blocks: Sequence[_Block]) -> dict[str, int]:
    """Gives runs that overlap on a host a lane each, and returns how many each host needs."""
    busy: dict[str, list[tuple[float, int]]] = {}
    for block in blocks:
        lanes = busy.setdefault(block.host, [])
        block.lane = heapq.heappop(lanes)[1] if lanes and lanes[0][0] <= block.start else len(lanes)
        heapq.heappush(lanes, (block.end, block.lane))
    return {host: len(lanes) for host, lanes in busy.items()}


def _joined(blocks: Sequence[_Block], depth: int, grain_s: float) -> list[_Block]:
    joined: dict[tuple[str, int, str, int], _Block] = {}
    for block in blocks:
        first = joined.setdefault(
            (block.host, block.lane % depth, block.kind, math.floor(block.start / grain_s)), block
        )
        if first is not block:
            first.end = max(first.end, block.end)
            first.count = first.count + 1
    return list(joined.values())


def _draw(hosts: list[str], depth: int, colours: dict[str, str], unit: str, apart: bool) -> Layers:
    legend = alt.Legend(orient="top", offset=10, symbolType="square", columns=5)
    names = alt.Axis(ticks=False, domain=False, labelPadding=6, labelOverlap="greedy")
    bars = alt.Chart().mark_rect(stroke="white", strokeWidth=0.6 * apart, cursor="pointer", aria=False)
    bars = bars.encode(
        x=alt.X("start:Q", title=f"time ({unit})", scale=alt.Scale(nice=False), axis=alt.Axis(tickCount=8)),
        x2="end",
        y=alt.Y("host:N", title=None, scale=alt.Scale(domain=hosts, paddingInner=0.15), axis=names),
        yOffset=alt.YOffset("lane:O", scale=alt.Scale(domain=list(range(depth)), paddingInner=0.08)),
        color=alt.Color(
            "kind:N", title=None, scale=alt.Scale(domain=[*colours], range=[*colours.values()]), legend=legend
        ),
        tooltip="tip:N",
    )
    return Layers(layer=[bars], width=900, height=min(max(640, 2 * len(hosts)), len(hosts) * max(34, 18 * depth)))
