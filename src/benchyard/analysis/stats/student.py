"""Student's t distribution, and the risk that every interval is made for."""

import functools

# The chance that an interval misses the truth: all our intervals are of 95%.
RISK = 0.05


@functools.lru_cache(1024)
def t_quantile(degrees: float, risk: float) -> float:
    """The two-sided critical value: t lies further than this from zero with the chance `risk`."""
    from scipy.special import stdtrit

    return -float(stdtrit(degrees, risk / 2))
