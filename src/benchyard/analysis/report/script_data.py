"""The charts and tables that the page's script shows. The page refers to each by its position here."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from benchyard.analysis.charts import drawing, pictures
from benchyard.analysis.charts.choice import Figure
from benchyard.analysis.charts.quantities import Labels
from benchyard.analysis.report.controls import Controls
from benchyard.analysis.report.section import Section, SectionTable
from benchyard.analysis.report.tables import Column

_WIDEST_HALF_PX = 500  # a wider chart gets a row to itself
LONGEST_HALF_LABEL = 50  # so does one with longer labels at its side


@dataclass(frozen=True)
class PlacedChart:
    """What the template shows around a chart."""

    at: int
    title: str
    note: str
    caption: str = ""  # goes below it, such as which points had failed runs
    is_wide: bool = False


@dataclass(frozen=True)
class PlacedTable:
    """What the template shows around a table."""

    at: int
    title: str
    note: str


@dataclass
class PlacedSection:
    """A section whose charts and tables have been handed to the script."""

    anchor: str
    text: Section
    charts: list[PlacedChart] = field(default_factory=list)
    tables: list[PlacedTable] = field(default_factory=list)


class ScriptData:
    """Collects the charts and the tables, with their labels as the controls have them."""

    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        self._control_value = functools.cache(controls.value_of)
        self.charts: list[dict[str, Any]] = []
        self.tables: list[Sequence[Column]] = []

    def as_data(self) -> dict[str, Any]:
        return {
            "controls": self._controls.as_data(),
            "theme": pictures.THEME,
            "charts": self.charts,
            "tables": self.tables,
        }

    def add_section(self, section: Section, anchor: str) -> PlacedSection:
        charts = [self.add_figure(figure) for figure in section.figures]
        return PlacedSection(anchor, section, charts, [self.add_table(table) for table in section.tables])

    def add_figure(self, figure: Figure) -> PlacedChart:
        spec = pictures.specification(figure.chart)
        spec.pop("$schema", None)
        if spec["config"] == pictures.THEME:
            del spec["config"]
        for rows in spec.get("datasets", {}).values():
            for row in rows:
                if drawing.LABELS in row:
                    row[drawing.LABELS] = self._control_values(row[drawing.LABELS])
        labels = self._control_values(figure.labels) if figure.labels else None
        caption = _caption(spec.pop("title", None))
        at = self.add_chart({"spec": spec, "labels": labels, "mostRows": figure.most_rows})
        is_wide = "facet" in spec or spec.get("width", 0) > _WIDEST_HALF_PX or _has_long_labels(spec)
        return PlacedChart(at, figure.title, figure.note, caption, is_wide)

    def add_chart(self, chart: dict[str, Any]) -> int:
        self.charts.append(chart)
        return len(self.charts) - 1

    def add_table(self, table: SectionTable) -> PlacedTable:
        for column in table.columns:
            name = column["name"]
            if column.get("label") and self._controls.has_revisions(name):
                column["keys"] = [self._control_value(name, text) for text in column["texts"]]
        self.tables.append(table.columns)
        return PlacedTable(len(self.tables) - 1, table.title, table.note)

    def _control_values(self, labels: Labels) -> Labels:
        return {name: self._control_value(name, text) for name, text in labels.items()}


def _has_long_labels(spec: dict[str, Any]) -> bool:
    for layer in spec.get("layer", ()):
        scale = layer.get("encoding", {}).get("y", {}).get("scale") or {}
        if any(len(str(level)) > LONGEST_HALF_LABEL for level in scale.get("domain", ())):
            return True
    return False


def _caption(title: dict[str, Any] | str | None) -> str:
    """The text that was set below a chart. In a page it is HTML, so that its lines fit a narrow screen."""
    if not isinstance(title, dict):
        return title or ""
    if title.get("orient") != "bottom":
        return ""  # the figure has a heading of its own
    lines: list[str] = []
    for part in (title["text"], title.get("subtitle", [])):
        lines += [part] if isinstance(part, str) else part
    return " ".join(lines)
