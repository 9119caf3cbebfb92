"""The type of a metric's key `take`."""

from benchyard.campaign.field_types import Text
from benchyard.errors import unknown
from benchyard.model import takes
from benchyard.text.values import Value, spell

_SUGGESTED = (*takes.NAMED, "p50", "p90", "p95", "p99", "p99.9")


def _take(value: Value) -> str:
    take = spell(value).lower()
    if take in takes.NAMED or takes.percent_of(take) is not None:
        return take
    if take[:1] == "p" and take[1:2].isdigit():
        raise ValueError(f'"{take[:20]}" is no percentile. Write one below 100, such as p99.9, or max.')
    raise ValueError(unknown("value", spell(value), _SUGGESTED))


_PATTERN = rf"^{takes.PERCENTILE}$|\$\{{\{{"
TAKE = Text(_take, {"anyOf": [{"enum": list(_SUGGESTED)}, {"type": "string", "pattern": _PATTERN}]})
