"""The exceptions of the fault campaign."""


class BrokenError(Exception):
    """An invariant does not hold."""


class NoTargetError(Exception):
    """What a fault would strike is not in this campaign, or not at this moment. Nothing has been done."""
