"""What a scheduler says of its hosts, for the runs that are pinned to some."""

from msgspec import Struct


class HostState(Struct, frozen=True, gc=False):
    """Whether a job could have a host."""

    # Why none can until someone steps in, such as "drained (bad DIMM)". None for a host that works.
    problem: str | None = None
    # Whether it works, but other jobs have some of it now.
    is_busy: bool = False


class HostStates(Struct, frozen=True):
    """The states of a site's hosts. With no arguments, nothing is known, and every host is taken to work."""

    by_name: dict[str, HostState] = {}
    # Why a host that is not listed cannot be used.
    unlisted_problem: str | None = None

    def problem_of(self, host: str) -> str | None:
        state = self.by_name.get(host)
        return state.problem if state else self.unlisted_problem
