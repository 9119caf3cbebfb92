"""What a Sweeper costs per point, and that it does not grow with the sweep. Usage: python benchmarks/sweeper.py"""

import sys
import tempfile
import time

from benchyard.sweeper.sweeper import Sweeper

MOST_GROWTH = 2.0


def measure(size, where):
    """CPU seconds to open a new sweep, to claim and finish each point that `where` selects, and to open it again."""
    params = {"a": {"from": 1, "to": 100}, "b": {"from": 1, "to": size // 100}, "tool": "xz"}
    with tempfile.TemporaryDirectory() as folder:
        begun = time.process_time()
        with Sweeper(folder, params) as sweeper:
            opened = time.process_time()
            while (point := sweeper.next(where)) is not None:
                sweeper.done(point)
        swept = time.process_time()
        done = Sweeper(folder, params).progress()["done"]
        return opened - begun, (swept - opened) / done, time.process_time() - swept


worst = 0.0
for where in (None, "a > 50"):
    each = {}
    for size in (10_000, 100_000):
        open_s, each[size], again_s = measure(size, where)
        print(
            f"{size:>7,} points, {where=}: open {open_s:.2f} s, {each[size] * 1e6:.0f} us each, again {again_s:.2f} s"
        )
    worst = max(worst, each[100_000] / each[10_000])
print(f"A point costs {worst:.2f} times as much in a sweep 10 times as large. Target: {MOST_GROWTH}.")
sys.exit(worst > MOST_GROWTH)
