"""The clock, and every delay and time limit of the runtime that a site does not set."""

from dataclasses import dataclass
from typing import Protocol


class Clock(Protocol):
    """The `time` module is one. `monotonic` must agree with the event loop's own time."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...


@dataclass(frozen=True)
class Timeouts:
    """Delays and time limits, in seconds."""

    # The session.
    tick_s: float = 0.25  # between updates of the progress display, and looks for a request to cancel
    stall_warning_s: float = 5.0  # of waiting for missing hosts, before the user is told

    # Connections.
    first_reconnect_s: float = 0.1
    longest_reconnect_s: float = 5.0
    forget_lease_s: float = 86400.0  # an idle lease this old, whose host cannot be reached, is taken to be over

    # Direct execution.
    check_host_s: float = 1.0  # between fetches of fresh output, and looks for orders to recall
    avoid_shared_host_s: float = 30.0  # after a run waited there for another campaign, no other runs move there
    # How long an agent with no work waits for a controller. A link can come back; a local controller cannot.
    local_agent_idle_s: int = 10
    remote_agent_idle_s: int = 600

    # Jobs.
    file_lag_s: float = 120.0  # for a run's files to show whole on the front end's side of a shared disk
    job_teardown_s: float = 20.0  # for jobs that were told to stop to run `teardown`, before they are cancelled
    recall_queued_s: float = 5.0  # an order that has waited this long in a queue may move to another site of a pool
    forced_stop_s: float = 3.0  # after a second Ctrl-C, for the scheduler to take our cancellations

    # Hosts made on demand.
    idle_job_s: float = 5.0  # a job with no work is kept this long, for the runs that those just finished release
    eager_polling_s: float = 60.0  # a new job is polled for at the shortest pauses for this long
    names_resolve_s: float = 40.0  # longer than a DNS server remembers that a name was missing
