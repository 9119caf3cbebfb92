"""The controls at the top of the page, with which a reader picks some values of each parameter."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from benchyard.analysis.charts.quantities import Labels, labels_of
from benchyard.analysis.data.labels import site_is_redundant
from benchyard.analysis.data.samples import SampleGroup
from benchyard.text.printable import printable
from benchyard.text.values import from_json, spell


class Controls:
    """Collects the values of each parameter. The task, the site and the key of a table count as parameters."""

    def __init__(self) -> None:
        self._points: list[Labels] = []
        self._values: dict[str, dict[str, None]] = defaultdict(dict)
        # Charts and tables show a revision with its commit's date and subject. A control has the bare value.
        self._bare_values: dict[str, dict[str, str]] = defaultdict(dict)

    def add_points(self, points: Iterable[Labels]) -> None:
        for labels in points:
            self._points.append(labels)
            for name, text in labels.items():
                self._values[name][text] = None

    def add_groups(self, groups: Iterable[SampleGroup]) -> None:
        """Adds the keys of tables, and the values that only older results have."""
        for group in groups:
            self._values["task"][group.task] = None
            for name, value in group.params.items():
                self._values[name][spell(from_json(value))] = None
            for name in group.revisions:
                self._bare_values[name][labels_of(group)[name]] = spell(from_json(group.params[name]))

    def has_revisions(self, name: str) -> bool:
        return name in self._bare_values

    def value_of(self, name: str, text: str) -> str:
        """The value of the control that a chart or a table means by this text."""
        return printable(self._bare_values.get(name, {}).get(text, text))

    def as_data(self) -> list[dict[str, Any]]:
        """The name and the values of each parameter that has several."""
        columns = {name: [labels.get(name) for labels in self._points] for name in self._values}
        found = []
        for name, values in self._values.items():
            if len(values) > 1 and not (name == "site" and site_is_redundant(columns)):
                found.append({"name": name, "values": list(dict.fromkeys(map(printable, values)))})
        return found
