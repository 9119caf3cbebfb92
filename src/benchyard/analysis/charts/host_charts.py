"""The ranked chart of hosts, and the matrix of pairs."""

import math
import statistics
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import altair as alt

from benchyard.analysis.acceptance.host_tests import HostResult, HostTest, ResultState
from benchyard.analysis.acceptance.verdicts import Acceptance, short_range
from benchyard.analysis.charts import drawing, pictures
from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.drawing import Chart, Datum
from benchyard.text import hostlist
from benchyard.text.printable import printable
from benchyard.text.units import counted, readable, scaled

_MOST_TESTS = 6
_WORST_HOSTS = 16  # that are shown by name, where there are too many to name all
_MOST_CELLS = 40  # along one side of a matrix
_MOST_CELLS_WITH_NUMBERS = 8
_ROW_HEIGHT = 18
_MATRIX_SIDE = 400
_MOST_PAIRS_OF_HOST = 40
_SUBTITLE_LETTERS = 80


def charted_tests(acceptance: Acceptance) -> list[HostTest]:
    """For each task and metric, the test with the most failures. Those with failures come first."""
    chosen: dict[tuple[str, str, str | None, int], HostTest] = {}
    drawable = [test for test in acceptance.tests if test.size <= 2 and len(_with_values(test)) > 1]
    for test in sorted(drawable, key=lambda test: -len(test.having(ResultState.FAILED))):
        chosen.setdefault((test.task, test.site, test.metric, test.size), test)
    return sorted(list(chosen.values())[:_MOST_TESTS], key=lambda test: (test.setting.task, test.size))


def host_figures(acceptance: Acceptance) -> list[Figure]:
    figures: list[Figure] = []
    for test in charted_tests(acceptance):
        figures += _rankings(acceptance, test) if test.size == 1 else _matrices(acceptance, test)
    return figures


def side_by_side(figures: Sequence[Figure]) -> Chart:
    """The figures in one picture, each under its note."""
    charts = []
    for figure in figures:
        title = {"text": figure.title, "subtitle": textwrap.wrap(figure.note, _SUBTITLE_LETTERS)}
        charts.append(figure.chart.properties(title=title))
    whole: Chart = drawing.several(charts).resolve_scale(color="independent", shape="independent")
    return pictures.themed(whole)


def _with_values(test: HostTest) -> list[HostResult]:
    return [result for result in test.results.values() if result.values]


def _worst_first(test: HostTest) -> list[HostResult]:
    return sorted(_with_values(test), key=lambda result: -test.info.worse_sign * statistics.median(result.values))


class _Unit:
    """The unit in which a test's values are drawn."""

    def __init__(self, test: HostTest) -> None:
        self.median = statistics.median(statistics.median(result.values) for result in _with_values(test))
        self.divisor, name = scaled(test.info.unit, self.median)
        self.title = printable(f"{test.metric} ({name})" if name else str(test.metric))


def _datum(test: HostTest, result: HostResult, unit: _Unit) -> Datum:
    value = statistics.median(result.values)
    misses = result.misses
    text = misses[0].sentence() if misses else f"{test.metric}: {readable(value, test.info.unit)}"
    return {
        "value": value / unit.divisor,
        "missed": bool(misses),
        "tip": printable(f"{' to '.join(result.hosts)}\n{text}"),
    }


def _failed_runs(acceptance: Acceptance, test: HostTest) -> list[HostResult]:
    """The hosts or pairs that have no value in this test, because their runs failed."""
    for other in acceptance.tests:
        if not other.metric and other.setting == test.setting and other.size == test.size:
            return [result for result in other.having(ResultState.FAILED) if result.hosts not in test.results]
    return []


# Hosts


def _rankings(acceptance: Acceptance, test: HostTest) -> Iterator[Figure]:
    ranked = _worst_first(test)
    title = acceptance.title(test)
    note = "Each dot is a host's median. The grey line is the median of all hosts."
    if test.has_expectation:
        note += " A dashed line is a limit, and a cross has missed it."
    if failed := _failed_runs(acceptance, test):
        note += f" Not drawn, as their runs failed: {short_range([result.hosts[0] for result in failed])}."
    if len(ranked) <= drawing.MOST_DOTS:
        yield Figure(f"Hosts by {title}", note, _dots(test, _host_rows(test, ranked), is_named=True))
        return
    yield Figure(f"All {len(ranked):,} hosts by {title}", note, _dots(test, _host_rows(test, ranked), is_named=False))
    # With no direction a host can miss at either end.
    worst = sorted(ranked, key=lambda result: not result.misses)[:_WORST_HOSTS]
    yield Figure(f"The {len(worst)} worst hosts by {title}", note, _dots(test, _host_rows(test, worst), is_named=True))


def _host_rows(test: HostTest, results: Sequence[HostResult]) -> list[Datum]:
    unit = _Unit(test)
    rows = []
    for rank, result in enumerate(results, 1):
        rows.append({**_datum(test, result, unit), "rank": rank, "host": printable(result.hosts[0])})
    return rows


def _dots(test: HostTest, rows: list[Datum], is_named: bool) -> Chart:
    """The rows' values, beside their hosts' names or else over their ranks."""
    unit = _Unit(test)
    names = list(dict.fromkeys(row["host"] for row in rows))
    value_options: dict[str, Any] = {"title": unit.title, "scale": alt.Scale(zero=False, padding=14)}
    position: dict[str, Any]
    if is_named:
        value_channel = "x"
        hosts = alt.Y("host:N", title=None, sort=names, axis=alt.Axis(ticks=False, grid=True))
        position = {"x": alt.X("value:Q", **value_options), "y": hosts}
        height = max(4, len(names)) * _ROW_HEIGHT
    else:
        value_channel = "y"
        ranks = alt.X("rank:Q", title="rank, the worst first", scale=alt.Scale(padding=10, nice=False))
        position = {"x": ranks, "y": alt.Y("value:Q", **value_options)}
        height = drawing.HEIGHT
    marks = alt.Chart(drawing.inline(rows)).encode(tooltip=drawing.TOOLTIP, **position)
    dots = marks.mark_circle(size=70 if is_named else 14, opacity=1, color=drawing.GOOD_COLOUR)
    crosses = marks.mark_point(shape="cross", angle=45, filled=True, size=90, opacity=1, color=drawing.BAD_COLOUR)
    layers = [_line(unit.median / unit.divisor, value_channel, color=drawing.NEUTRAL_COLOUR)]
    for limit in _limits(test):
        layers.append(_line(limit / unit.divisor, value_channel, color=drawing.BAD_COLOUR, strokeDash=[5, 4]))
    layers += [dots.transform_filter("!datum.missed"), crosses.transform_filter("datum.missed")]
    return drawing.Layers(layer=layers, width=drawing.WIDTH, height=height)


def _line(value: float, channel: str, **style: Any) -> alt.Chart:
    line: alt.Chart = alt.Chart(drawing.inline([{"value": value}])).mark_rule(**style).encode(**{channel: "value:Q"})
    return line


def _limits(test: HostTest) -> list[float]:
    """The typical lower and upper limit. With peers, each host has slightly different ones."""
    checks = [check for result in test.results.values() for check in result.checks]
    sides = [[check.low for check in checks], [check.high for check in checks]]
    known = [[limit for limit in side if limit is not None] for side in sides]
    return [statistics.median(side) for side in known if side]


# Pairs


def _matrices(acceptance: Acceptance, test: HostTest) -> Iterator[Figure]:
    failed = _failed_runs(acceptance, test)
    hosts = sorted(
        {host for result in (*test.results.values(), *failed) for host in result.hosts}, key=hostlist.natural
    )
    title = acceptance.title(test)
    note = "A bad host shows as a row and a column, and a bad link as one cell on each side."
    if test.has_expectation:
        note += " A cell with a frame has missed its limit."
    if failed:
        note += " In a grey one the run failed."
    if len(hosts) <= _MOST_CELLS:
        yield Figure(f"Pairs by {title}", note, _matrix(test, failed, {host: printable(host) for host in hosts}))
        return
    size = math.ceil(len(hosts) / _MOST_CELLS)
    blocks: dict[str, str] = {}
    for start in range(0, len(hosts), size):
        blocks |= dict.fromkeys(hosts[start : start + size], printable(hosts[start]))
    block_note = f"Each row stands for {counted(size, 'host')}, and a cell shows the worst of its pairs. {note}"
    yield Figure(f"All {len(hosts):,} hosts in pairs by {title}", block_note, _matrix(test, failed, blocks))
    note = "Each mark is one of the host's pairs. A lone cross comes from a bad link, or from a bad partner."
    rows = _pair_rows(test, _worst_hosts_in_pairs(acceptance, test))
    yield Figure(f"The worst hosts' pairs by {title}", note, _dots(test, rows, is_named=True))


def _worst_hosts_in_pairs(acceptance: Acceptance, test: HostTest) -> list[str]:
    """Those that are at fault or in doubt, and then those of the worst pairs."""
    hosts = [host for verdict in acceptance.verdicts if verdict.test is test for host in verdict.hosts]
    hosts += [host for result in _worst_first(test) for host in result.hosts]
    return list(dict.fromkeys(hosts))[:_WORST_HOSTS]


def _pair_rows(test: HostTest, hosts: Sequence[str]) -> list[Datum]:
    """Of a host with many pairs, the worst is drawn, and others at even steps."""
    unit = _Unit(test)
    ranked = _worst_first(test)
    rows = []
    for host in hosts:
        own = [result for result in ranked if host in result.hosts]
        step = max(1, math.ceil(len(own) / _MOST_PAIRS_OF_HOST))
        rows += [{**_datum(test, result, unit), "host": printable(host)} for result in own[::step]]
    return rows


def _cells(test: HostTest, failed: Sequence[HostResult], levels: Mapping[str, str], unit: _Unit) -> list[Datum]:
    """`levels` has each host's row. Of the pairs in one cell, a failed or the worst one shows."""
    shown: dict[frozenset[str], HostResult] = {}
    missed = defaultdict[frozenset[str], bool](bool)
    for result in (*failed, *_worst_first(test)):
        cell = frozenset(levels[host] for host in result.hosts)
        shown.setdefault(cell, result)
        missed[cell] |= bool(result.misses)
    rows = []
    for cell, result in shown.items():
        if result.values:
            datum = {**_datum(test, result, unit), "missed": missed[cell]}
            datum["text"] = f"{datum['value']:,.0f}" if abs(datum["value"]) >= 100 else f"{datum['value']:.3g}"
        else:
            datum = {"missed": False, "tip": printable(f"{' to '.join(result.hosts)}\nthe run failed")}
        first, second = (levels[host] for host in result.hosts)
        rows += [{**datum, "row": first, "column": second}, {**datum, "row": second, "column": first}]
    return rows


def _matrix(test: HostTest, failed: Sequence[HostResult], levels: Mapping[str, str]) -> Chart:
    unit = _Unit(test)
    rows = _cells(test, failed, levels, unit)
    order = list(dict.fromkeys(levels.values()))
    is_dense = len(order) > _WORST_HOSTS
    axis = alt.Axis(ticks=False, domain=False, labelFontSize=9 if is_dense else 12)
    scale = alt.Scale(domain=order, paddingInner=0.12)
    cells = alt.Chart().encode(
        x=alt.X("column:N", title=None, scale=scale, axis=axis),
        y=alt.Y("row:N", title=None, scale=scale, axis=axis),
        tooltip=drawing.TOOLTIP,
    )
    # Worse is always brighter. The scale reaches the limits, so that mere noise does not span all the colours.
    extent = [row["value"] for row in rows if "value" in row] + [limit / unit.divisor for limit in _limits(test)]
    domain = [min(extent), max(extent)]
    colours = alt.Scale(scheme="viridis", reverse=test.info.better == "higher", domain=domain)
    measured = cells.transform_filter("isValid(datum.value)")
    frames = cells.mark_rect(filled=False, stroke=drawing.BAD_COLOUR, strokeWidth=1.5 if is_dense else 3)
    layers = [
        measured.mark_rect().encode(color=alt.Color("value:Q", title=unit.title, scale=colours)),
        cells.transform_filter("!isValid(datum.value)").mark_rect(color=drawing.NEUTRAL_COLOUR),
        frames.transform_filter("datum.missed"),
    ]
    if len(order) <= _MOST_CELLS_WITH_NUMBERS:
        _set_text_colours(rows, statistics.fmean(domain), test.info.worse_sign)
        layers.append(measured.mark_text(fontSize=12).encode(text="text:N", color=alt.Color("ink:N", scale=None)))
    side = min(_MATRIX_SIDE, 64 * len(order))
    chart: Chart = drawing.Layers(layer=layers, width=side, height=side).resolve_scale(color="independent")
    chart.data = drawing.inline(rows)
    return chart


def _set_text_colours(rows: Sequence[Datum], middle: float, worse_sign: int) -> None:
    """Dark text on the bright half of the scale."""
    for row in rows:
        if "value" in row:
            row["ink"] = "black" if (row["value"] - middle) * worse_sign > 0 else "white"
