"""The shift between two series of numbers, with its interval. docs/comparing.md gives the method and its figures."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

RISK = 0.05
# Up to three intervals are made and the narrowest is taken. Their shares of the risk add up to one, so that choosing
# by the data cannot make a miss more likely than the risk.
_PLAIN = 0.8
_OTHER = 0.1
_TRIMMED_PART = 5


class Movement(NamedTuple):
    """What the machine's own movement between calls of `run` adds to a shift, as a standard deviation."""

    deviation: float
    # Of its estimate from earlier calls. An allowance has infinitely many.
    degrees: float = math.inf


class DifferenceEstimate(NamedTuple):
    """How far one series lies above another, with all that its interval is made of."""

    centre: float
    error: float
    degrees: float
    risk: float
    # The share of the risk that this way of estimating has.
    share: float
    # Whether outliers were so far out that the highest and lowest fifth were left out of the mean.
    trimmed: bool = False
    # What a steady drift may have added to paired differences.
    bias: float = 0.0
    movement: Movement | None = None

    @property
    def margin(self) -> float:
        return self.margin_at(self.risk)

    def margin_at(self, risk: float, growth: float = 1) -> float:
        """Half the interval at another risk, or as it would be with `growth` times the runs.

        Noise and movement each take their own quantile, which is Banerjee's interval. It holds whichever is larger.
        """
        degrees = (self.degrees + 1) * growth - 1
        margin = self.error / math.sqrt(growth) * t_quantile(degrees, risk * self.share)
        if self.movement:
            margin = math.hypot(margin, self.movement.deviation * t_quantile(self.movement.degrees, risk * _PLAIN))
        return margin + self.bias / growth


class _Mean(NamedTuple):
    value: float
    error: float
    degrees: float


@functools.lru_cache(1024)
def t_quantile(degrees: float, risk: float) -> float:
    """Student's t lies further than this from zero, on either side, with the chance `risk`."""
    from scipy.special import stdtrit

    return -float(stdtrit(degrees, risk / 2))


def _mean(values: Sequence[float], trimmed: bool = False) -> _Mean:
    """A trimmed mean has Yuen's standard error."""
    cut = len(values) // _TRIMMED_PART * trimmed
    kept = sorted(values)[cut:-cut] if cut else values
    drawn_in = [*[kept[0]] * cut, *kept, *[kept[-1]] * cut]
    middle = sum(value / len(values) for value in drawn_in)
    error = math.hypot(*(value - middle for value in drawn_in)) / math.sqrt(len(kept) * (len(kept) - 1))
    return _Mean(sum(value / len(kept) for value in kept), error, len(kept) - 1)


def _welch(new: _Mean, old: _Mean) -> _Mean:
    error = math.hypot(new.error, old.error)
    inverse = sum((side.error / error) ** 4 / side.degrees for side in (new, old)) if error else 1
    return _Mean(new.value - old.value, error, 1 / inverse)


def _between(new: Sequence[float], old: Sequence[float], paired: bool, trimmed: bool) -> _Mean:
    if paired:
        return _mean([ours - theirs for ours, theirs in zip(new, old, strict=True)], trimmed)
    ours = _mean(new, trimmed)
    theirs = _mean(old, trimmed)
    if len(new) != len(old) and not is_quieter(*sorted((new, old), key=len)):
        # A few runs often miss the outliers that many show, and adaptive repeats stop where that has happened.
        if len(new) < len(old):
            ours = ours._replace(error=max(ours.error, theirs.error * math.sqrt(len(old) / len(new))))
        else:
            theirs = theirs._replace(error=max(theirs.error, ours.error * math.sqrt(len(new) / len(old))))
    return _welch(ours, theirs)


def is_quieter(few: Sequence[float], many: Sequence[float]) -> bool:
    """Whether `few` plainly spread less than the bulk of `many`."""
    middle = statistics.median(many)
    bulk = 1.4826 * statistics.median(abs(value - middle) for value in many)
    return len(few) >= 5 and 3 * _mean(few).error * math.sqrt(len(few)) < bulk


def unbalanced(new: Sequence[float], old: Sequence[float], starts: Sequence[tuple[float, float]]) -> float:
    """What a steady drift adds to paired differences because one side came later more often than the other."""
    times = [(ours + theirs) / 2 - starts[0][0] for ours, theirs in starts]
    if min(times) == max(times):
        return 0
    middle = statistics.fmean(times)
    lag = statistics.fmean(ours - theirs for ours, theirs in starts)
    squares = sum((time - middle) ** 2 for time in times)
    levels = (ours / 2 + theirs / 2 - new[0] / 2 - old[0] / 2 for ours, theirs in zip(new, old, strict=True))
    return abs(sum((time - middle) * lag / squares * level for time, level in zip(times, levels, strict=True)))


def centre(new: Sequence[float], old: Sequence[float], paired: bool, trimmed: bool) -> float:
    return _between(new, old, paired, trimmed).value


def shift(new: Sequence[float], old: Sequence[float], paired: bool, risk: float = RISK) -> DifferenceEstimate:
    """How far `new` lies above `old`. Each needs two values or more; if `paired`, they are in the same order."""
    plain = _between(new, old, paired, False)
    narrowest = DifferenceEstimate(*plain, risk, _PLAIN)
    if paired:  # with few rounds, pairing costs more in degrees of freedom than it removes in drift
        unpaired = DifferenceEstimate(*_between(new, old, False, False), risk, _OTHER)._replace(centre=plain.value)
        narrowest = min(narrowest, unpaired, key=lambda each: each.margin)
    if min(len(new), len(old)) >= _TRIMMED_PART:
        robust = DifferenceEstimate(*_between(new, old, paired, True), risk, _OTHER, trimmed=True)
        # Where the tails move the mean by more than chance would, they are part of the answer.
        agrees = abs(robust.centre - plain.value) <= narrowest.margin
        if agrees and robust.error > plain.error * 1e-9 and robust.margin < narrowest.margin:
            return robust
    return narrowest


def ranks(values: Sequence[float]) -> list[float]:
    """Centred on zero and within ±0.5. Equal values share a rank."""
    first: dict[float, int] = {}
    last: dict[float, int] = {}
    for place, value in enumerate(sorted(values), 1):
        first.setdefault(value, place)
        last[value] = place
    return [(first[value] + last[value]) / (2 * len(values) + 2) - 0.5 for value in values]


def trend(series: Sequence[Sequence[float]], risk: float) -> int:
    """1 if the series rise together, -1 if they fall, else 0: Spearman's test, pooled. It needs no common level."""
    both = 0.0
    times = 0.0
    levels = 0.0
    degrees = -1
    for values in series:
        degrees += len(values) - 1
        for place, rank in enumerate(ranks(values), 1):
            time = place / (len(values) + 1) - 0.5
            both = both + time * rank
            times = times + time * time
            levels = levels + rank * rank
    if degrees < 5 or not levels:
        return 0
    squared = both * both / (times * levels)
    return int(math.copysign(1, both)) * (squared * degrees > t_quantile(degrees, risk) ** 2 * (1 - squared))
