"""The order of runs where some have a service: those that share an instance come one after the other."""

from typing import NamedTuple

from benchyard.control.runs import Run
from benchyard.model.plan import Plan
from benchyard.model.services import group_of

_HASH_VALUES = 2**64
_MOST_REPEATS = 2**32


class Turn(NamedTuple):
    """When a run is taken. The least is first."""

    round: int
    place: int  # within the round


def turn_of(plan: Plan, run: Run) -> Turn:
    """The groups of a round come in a seeded random order. Within a group, runs go by their repeat, and then at random.

    The three are the digits of one number, so that it can be compared with the place of a run that has no service.
    """
    own_place = hash((run.point, run.repeat, plan.seed, 0))
    group = group_of(plan, plan.points[run.point], run.repeat)
    if not group:
        return Turn(run.repeat, own_place)
    group_place = hash((int(group.service, 16), group.round, plan.seed))
    return Turn(group.round, (group_place * _MOST_REPEATS + run.repeat) * _HASH_VALUES + own_place % _HASH_VALUES)
