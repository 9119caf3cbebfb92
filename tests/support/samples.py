"""Driving the agent's samplers directly, with no agent and no clock."""

import select

from benchyard.agent.monitors.recording import Recording


class Samples(Recording):
    """A recording that keeps only the last sample of each series, in memory."""

    def __init__(self):
        self.faults = {}
        self.last = {}

    def sample(self, source, every_s, columns, time_s, span_s, values):
        self.last |= dict(zip(columns, values, strict=True))

    def of(self, series):
        """The last value for each device."""
        return {column.device: value for column, value in self.last.items() if column.name == series}

    @property
    def fault_text(self):
        return " ".join(self.faults.values())


def read_answer(sampler, now_s=0.0):
    """Read the output of the call that is under way, and of any call of the next tool that follows from it."""
    while sampler.descriptor is not None:
        select.select([sampler.descriptor], [], [])
        sampler.on_readable(now_s)
