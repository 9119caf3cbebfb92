"""`benchyard`, with the first argument as the seconds to wait for more work, and for jobs and logs that may yet show.

A short `lost_after` has that effect too. But it also gives up any job that a busy machine holds back for that long.
"""

import sys
from unittest import mock

from benchyard import cli

WAITS = (
    "benchyard.providers.jobs.scripts._IDLE_S",
    "benchyard.providers.jobs.tracker._DOUBT_S",
    "benchyard.runtime.executors.queue.runner_logs._LAG_S",
    "benchyard.runtime.executors.queue.runner_logs._LONG_LAG_S",
)

if __name__ == "__main__":
    wait_s = float(sys.argv.pop(1))
    for name in WAITS:
        mock.patch(name, wait_s).start()
    cli.main()
