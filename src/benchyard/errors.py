"""The errors that users see. Each says where, what, and what to do next."""

from collections.abc import Iterable
from typing import NamedTuple

_LIKENESS = 0.55
_LONGEST_LINE = 800
_LONGEST_MESSAGE = 4000


class Place(NamedTuple):
    """A position in a file, or just the name of an option."""

    source: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join(str(part) for part in self if part)


class BenchyardError(Exception):
    """The base of every error that is not a bug of ours."""

    exit_status = 3

    def __str__(self) -> str:
        return abridge(super().__str__())


class InputError(BenchyardError):
    """A campaign file, an option or an argument is wrong."""

    exit_status = 2

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(f"{place}: {message}" if place else message)


class SiteError(BenchyardError):
    """A site cannot be used."""


class ResultsError(BenchyardError):
    """A results folder cannot be used."""


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def abridge(message: str) -> str:
    """A message without the middle of any huge value in it. The place at its start and the advice at its end stay."""
    lines = [_without_middle(line, _LONGEST_LINE) for line in message.split("\n")]
    return _without_middle("\n".join(lines), _LONGEST_MESSAGE)


def _without_middle(text: str, width: int) -> str:
    if len(text) <= width:
        return text
    kept = width * 2 // 5
    return f"{text[:kept]} [... {len(text) - 2 * kept:,} characters ...] {text[-kept:]}"


def nearest(word: str, known: Iterable[str], likeness: float = _LIKENESS) -> str | None:
    """The word of `known` that `word` may be a slip for."""
    import difflib

    word = word.lower()[:100]
    choices = {choice.lower(): choice for choice in sorted(known)}
    # Swapped letters cost a short word most of its likeness.
    shuffled = [choice for choice in choices if len(choice) == len(word) and sorted(choice) == sorted(word)]
    found = difflib.get_close_matches(word, shuffled or choices, n=1, cutoff=0 if shuffled else likeness)
    return choices[found[0]] if found else None


def unknown(kind: str, word: str, known: Iterable[str], likeness: float = _LIKENESS) -> str:
    """The message for a word that is not one of `known`, with the nearest that is."""
    choices = sorted(set(known))
    if found := nearest(word, choices, likeness):
        advice = f'Did you mean "{found}"?'
    elif choices:
        advice = f"Choose from: {shorten(', '.join(choices), 500)}."
    else:
        advice = "None is defined."
    return f'unknown {kind} "{shorten(word)}". {advice}'
