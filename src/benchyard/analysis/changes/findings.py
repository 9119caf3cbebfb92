"""What the detector finds in a series. Every index is a position in the series as it was given, gaps included."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Level:
    """A stretch of a series in which nothing changed."""

    first: int
    last: int
    value: float
    """The mean without outliers; the geometric one if the whole series is positive."""
    noise: float
    """The standard deviation of one value, allowing for correlation. It is 0 in a series without noise."""
    standard_error: float


@dataclass(frozen=True)
class Ratio:
    """One level over another. The 95% interval is None if the earlier level may be zero."""

    value: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class LevelChange:
    """The move from one level to the next."""

    index: int
    """The first value that is off the earlier level."""
    earliest: int
    latest: int
    """With `earliest`, the range in which `index` may lie, gaps included. For drift, the range that it covers."""
    is_gradual: bool
    before: Level
    after: Level
    ratio: Ratio | None
    """None if the earlier level is zero, or the sign changed."""

    @property
    def is_rise(self) -> bool:
        return self.after.value > self.before.value


@dataclass(frozen=True)
class ChangeFindings:
    """A series' levels and the changes between them. A series with too few values has neither."""

    levels: tuple[Level, ...] = ()
    changes: tuple[LevelChange, ...] = ()
    last_stands_out: bool = False
    """Whether the last value is far off its level. One value cannot tell a change from an outlier."""
    resolution: float = 0.0
    """The smallest step from the last level that would be found at all, in the series' unit."""
