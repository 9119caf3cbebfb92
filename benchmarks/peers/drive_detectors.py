"""Runs asv's or Apache Otava's detector, with its default settings, on the JSON list of series on stdin.

Prints the CPU time that it took, and for each series the index of the first value after each change.
"""

import json
import sys
import time
import warnings

if sys.argv[1] == "asv":
    from asv.step_detect import detect_steps

    def changes(series: list[float]) -> list[int]:
        return [step[0] for step in detect_steps(series)[1:]]

else:
    from otava.analysis import compute_change_points

    def changes(series: list[float]) -> list[int]:
        return [int(change.index) for change in compute_change_points(series)[0]]


warnings.simplefilter("ignore")  # Otava's t-test warns of every constant stretch
all_series = json.load(sys.stdin)
began = time.process_time()
found = [changes(series) for series in all_series]
json.dump({"cpu_s": time.process_time() - began, "found": found}, sys.stdout)
