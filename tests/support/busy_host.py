"""Leaving out the warning that a host is busy, which any campaign gets while other users' tests run beside it."""

_WARNING = ": it is busy with work of "


def without_busy_warning(messages):
    return [message for message in messages if _WARNING not in message]


def stderr_without_busy_warning(stderr):
    return "".join(without_busy_warning(stderr.splitlines(keepends=True)))


def next_message(process):
    """The next other line of a running command's stderr. It is empty at the end."""
    line = process.stderr.readline()
    while _WARNING in line:
        line = process.stderr.readline()
    return line
