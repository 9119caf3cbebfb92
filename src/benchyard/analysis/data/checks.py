"""One value held against one expectation, and how that is put in words."""

import enum
from dataclasses import dataclass

from benchyard.analysis.data.bounds import Bound, marked
from benchyard.analysis.data.metric_info import MetricInfo
from benchyard.analysis.data.readings import Reading
from benchyard.model.plan import Expectation
from benchyard.text.units import readable

# A limit that is worked out, such as 5% below 100, must admit the value that is exactly on it.
_ROUNDING = 1e-12


class CheckState(enum.Enum):
    """How a check came out. All but MET and WAITING fail the run."""

    MET = enum.auto()
    MISSED = enum.auto()
    NO_VALUE = enum.auto()
    ONLY_A_BOUND = enum.auto()  # the true value may lie on either side of a limit
    NO_PEERS = enum.auto()
    WAITING = enum.auto()  # there are no peers yet, but runs are under way


@dataclass(frozen=True, slots=True)
class Check:
    """A reading, with the limits that it must lie within."""

    expectation: Expectation
    info: MetricInfo
    reading: Reading
    state: CheckState
    bound: Bound | None = None
    reference: float | None = None  # `value`, or the median of the peers
    low: float | None = None
    high: float | None = None

    @property
    def fails(self) -> bool:
        return self.state not in (CheckState.MET, CheckState.WAITING)

    @property
    def name(self) -> str:
        """The metric, with its row."""
        row = self.reading.row
        return self.expectation.metric if row is None else f"{self.expectation.metric} at {self.info.by}={row}"

    def sentence(self) -> str:
        """Why it is not met, with no full stop."""
        value = self.reading.value
        if value is None:
            return f"{self.name} has no value to check"
        if self.state in (CheckState.NO_PEERS, CheckState.WAITING):
            when = " yet" if self.state is CheckState.WAITING else ""
            return f"{self.name} is not checked{when}: `value: peers` needs the same point from other hosts"
        shown = marked(readable(value, self.info.unit), self.bound)
        if self.state is CheckState.ONLY_A_BOUND:
            return f"{self.name} is not checked: {shown} is only a bound"
        return f"{self.name} is {shown}, {self.shortfall(value)}"

    def broken_limit(self, value: float) -> float | None:
        """The `min` or `max` that a value breaks, if it does."""
        least = self.expectation.min
        most = self.expectation.max
        if least is not None and value < least:
            return least
        return most if most is not None and value > most else None

    def shortfall(self, value: float) -> str:
        """Such as `below the minimum of 80`, for a value that misses."""
        unit = self.info.unit
        limit = self.broken_limit(value)
        if limit is not None:
            side = "below the minimum" if value < limit else "above the maximum"
            return f"{side} of {readable(limit, unit)}"
        reference = self.reference or 0.0
        distance = abs(value - reference)
        if self.expectation.tolerance_is_share and reference:
            amount = f"{distance / abs(reference):,.1%}"
            tolerance = f"{100 * self.expectation.tolerance:g}%"
        else:
            amount = readable(distance, unit)
            tolerance = readable(self.expectation.allowance(reference), unit)
        side = "below" if value < reference else "above"
        source = "the peers' median" if self.expectation.value == "peers" else "the reference"
        return f"{amount} {side} {source} of {readable(reference, unit)} (tolerance {tolerance})"


def check_reading(
    expectation: Expectation, info: MetricInfo, reading: Reading, bound: Bound | None, reference: float | None
) -> Check:
    """`reference` stands for the expectation's `value`. Without one, only `min` and `max` apply."""
    if reading.value is None:
        return Check(expectation, info, reading, CheckState.NO_VALUE)
    lows = [] if expectation.min is None else [expectation.min]
    highs = [] if expectation.max is None else [expectation.max]
    if reference is not None:
        allowed = expectation.allowance(reference) * (1 + _ROUNDING)
        if info.better != "lower":
            lows.append(reference - allowed)
        if info.better != "higher":
            highs.append(reference + allowed)
    low = max(lows, default=None)
    high = min(highs, default=None)
    return Check(expectation, info, reading, _state(reading.value, bound, low, high), bound, reference, low, high)


def _state(value: float, bound: Bound | None, low: float | None, high: float | None) -> CheckState:
    may_be_higher = bound in ("lower", "unknown")
    may_be_lower = bound in ("upper", "unknown")
    if low is not None and value < low:
        return CheckState.ONLY_A_BOUND if may_be_higher else CheckState.MISSED
    if high is not None and value > high:
        return CheckState.ONLY_A_BOUND if may_be_lower else CheckState.MISSED
    if (may_be_lower and low is not None) or (may_be_higher and high is not None):
        return CheckState.ONLY_A_BOUND
    return CheckState.MET
