"""The method of batch means. Values that follow each other are often alike, and the means of long stretches less so."""

import math
from collections.abc import Sequence


def batch_means(values: Sequence[float], most: int) -> list[float]:
    """The means of `most` stretches of equal length, or the values themselves if they are no more than that.

    A value on the border of two stretches is shared between them, so the mean of the means is that of the values.
    """
    count = len(values)
    if count <= most:
        return list(values)
    means = []
    for batch in range(most):
        first, cut_from_first = divmod(batch * count, most)
        last, part_of_last = divmod((batch + 1) * count, most)
        parts = [values[first] * (1 - cut_from_first / most), *values[first + 1 : last]]
        if part_of_last:
            parts.append(values[last] * part_of_last / most)
        means.append(math.fsum(parts) * most / count)
    return means
