"""The line of `sh` that finds a Python on a host, and becomes the relay there."""

import shlex

from benchyard.transport.agent_program import python_arguments

_TOO_OLD = 38  # the exit code of our test of a Python
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(15, 7, -1)), "python")
_EXPAND_HOME = 'case $p in "~/"*) p=$HOME/${p#??};; esac'
# What the line prints where it fails, and what the user can do then.
NO_PYTHON = "no Python 3.8 or later"
BROKEN_PYTHON = "Python does not start"
PYTHON_REMEDIES = {
    NO_PYTHON: "Install one there, or give its path as the site's `python`.",
    BROKEN_PYTHON: "Give as the site's `python` one that needs no module loaded, or a script that loads it first.",
}


def first_line(python: str | None) -> bytes:
    """For `sh` to read. The login shell sees only that one word, so it may as well be csh or fish."""
    return start_python(python, shlex.join(python_arguments())).encode()


def start_python_in_job(python: str | None, arguments: str) -> str:
    """As `start_python`, but the first Python is only asked for its version, which takes a tenth of the time.

    The full search follows if that one is missing, too old, or lacks a shared library.
    """
    first = shlex.quote(python or _PYTHONS[0])
    new_enough = '"Python 3."[89].*|"Python 3."[1-9][0-9].*'
    return (
        f'p={first}; {_EXPAND_HOME}; case $("$p" -V </dev/null 2>&1) in {new_enough}) exec "$p" {arguments};; esac; '
        + start_python(python, arguments)
    )


def start_python(python: str | None, arguments: str) -> str:
    """A line of `sh` that becomes the site's Python, or else the first that will do. `arguments` are shell code."""
    names = " ".join(map(shlex.quote, [python] if python else _PYTHONS))
    test = shlex.quote(f"import sys; sys.exit({_TOO_OLD} if sys.version_info < (3, 8) else 0)")
    missing = shlex.quote(NO_PYTHON + (f" at {python}" if python else " on PATH"))
    # If none will do, the first that exists is tried again, for its own words.
    return (
        f"first=; for p in {names}; do {_EXPAND_HOME}; "
        f'"$p" -S -c {test} </dev/null >/dev/null 2>&1 && exec "$p" {arguments}; '
        'if [ -z "$first" ] && command -v "$p" >/dev/null; then first=$p; fi; done; '
        f'code={_TOO_OLD}; if [ -n "$first" ]; then said=$("$first" -S -c {test} </dev/null 2>&1); code=$?; fi; '
        f"if [ $code = {_TOO_OLD} ]; then echo {missing}; "
        f'else set -f; echo "{BROKEN_PYTHON} at $first:" ${{said:-exit code $code}}; fi >&2; exit 127\n'
    )
