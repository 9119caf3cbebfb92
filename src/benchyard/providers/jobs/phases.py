"""How far a job has got with our work, and the table of what moves it on.

The scheduler says only whether a job waits, runs or has ended. Its phase is what we have seen of it ourselves.
"""

import enum


class Phase(enum.Enum):
    """What a job can still do for us."""

    NEW = enum.auto()  # nothing of ours has been seen to run in it
    WORKING = enum.auto()  # it takes work
    DRAINING = enum.auto()  # it finishes what it has, and takes no more
    # Its script was ended by a signal. It keeps its place until the scheduler says why, as it may have been cancelled.
    SIGNALLED = enum.auto()
    FINISHED = enum.auto()  # its script has ended
    SILENT = enum.auto()  # it is said to run, but has given no sign of life for too long


class PhaseEvent(enum.Enum):
    """What has been seen of a job."""

    STARTED = enum.auto()  # for the first time, or again after a restart
    FILLED = enum.auto()  # it has all the work that it will take
    SIGNALLED = enum.auto()
    FINISHED = enum.auto()
    WENT_SILENT = enum.auto()
    REQUEUED = enum.auto()


# An event that a phase does not list leaves a job in that phase.
TRANSITIONS: dict[Phase, dict[PhaseEvent, Phase]] = {
    Phase.NEW: {
        PhaseEvent.STARTED: Phase.WORKING,
        PhaseEvent.FILLED: Phase.DRAINING,
        PhaseEvent.SIGNALLED: Phase.SIGNALLED,
        PhaseEvent.FINISHED: Phase.FINISHED,
        PhaseEvent.WENT_SILENT: Phase.SILENT,
    },
    Phase.WORKING: {
        PhaseEvent.FILLED: Phase.DRAINING,
        PhaseEvent.SIGNALLED: Phase.SIGNALLED,
        PhaseEvent.FINISHED: Phase.FINISHED,
        PhaseEvent.WENT_SILENT: Phase.SILENT,
        PhaseEvent.REQUEUED: Phase.NEW,
    },
    Phase.DRAINING: {
        PhaseEvent.STARTED: Phase.WORKING,
        PhaseEvent.SIGNALLED: Phase.SIGNALLED,
        PhaseEvent.FINISHED: Phase.FINISHED,
        PhaseEvent.WENT_SILENT: Phase.SILENT,
        PhaseEvent.REQUEUED: Phase.NEW,
    },
    Phase.SIGNALLED: {
        PhaseEvent.STARTED: Phase.WORKING,
        PhaseEvent.FINISHED: Phase.FINISHED,
        PhaseEvent.WENT_SILENT: Phase.FINISHED,
        PhaseEvent.REQUEUED: Phase.NEW,
    },
    Phase.FINISHED: {
        PhaseEvent.STARTED: Phase.WORKING,
        PhaseEvent.SIGNALLED: Phase.SIGNALLED,
        PhaseEvent.REQUEUED: Phase.NEW,
    },
    Phase.SILENT: {
        PhaseEvent.STARTED: Phase.WORKING,
        PhaseEvent.SIGNALLED: Phase.SIGNALLED,
        PhaseEvent.FINISHED: Phase.FINISHED,
        PhaseEvent.REQUEUED: Phase.NEW,
    },
}
