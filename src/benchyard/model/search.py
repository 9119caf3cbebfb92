"""What a plan keeps of a task's `search`."""

from typing import Any, Literal

import msgspec

# Where a task's points come from. Only those of the first kind are known before anything runs.
#   listed    all that its `params` give
#   searched  those that its search tries
#   needed    those that the tried points need, as with a build for each point
#   follower  those that match the winners of the searches that it needs
PointOrigin = Literal["listed", "searched", "needed", "follower"]

# The most points of one search. A budget that is a duration ends here too.
MAX_BUDGET = 100_000


class Objective(msgspec.Struct, frozen=True, omit_defaults=True):
    """A metric under `minimize` or `maximize`."""

    metric: str
    better: Literal["lower", "higher"]


class SearchSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """The key `search`, with its defaults filled in. One of the two budgets is set."""

    objectives: tuple[Objective, ...]
    seed: int
    budget_points: int | None = None
    budget_s: float | None = None
    # The expressions of `subject_to`, and the values of the vars that they read.
    constraints: tuple[str, ...] = ()
    values: dict[str, Any] = {}
    for_each: tuple[str, ...] = ()
    # Whether each site has searches of its own, as when --site is given twice.
    per_site: bool = False
    # The most finalists at a time. None leaves it to `analysis.optimiser.finalists`.
    finalists: int | None = None
    # How often each finalist is measured again. None is six times, or `repeat` times if that is more.
    final_repeat: int | None = None
    # How many searches the task has, and how many points they have between them before `where`.
    search_count: int = 1
    space_size: float = 0
    # A digest of the values of --set. They can change the space, of which the plan lists no point.
    set_digest: str = ""
