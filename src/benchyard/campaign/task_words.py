"""The words of the commands of all a task's points."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter

from benchyard.campaign.sweep import Row
from benchyard.text import values


class WholeNumbers:
    """The words that are nothing but a parameter's whole number. A sweep may have a million, so none is spelled out."""

    def __init__(self) -> None:
        self._numbers: set[values.Value] = set()
        # Rows, each with the column that has the numbers. They are read when a number is first looked for.
        self._unread: list[tuple[Sequence[Row], int]] = []

    def add(self, rows: Sequence[Row], column: int) -> None:
        self._unread.append((rows, column))

    def __contains__(self, word: object) -> bool:
        number = values.read(str(word))
        if type(number) is not int:  # such as `007`, which is not how any of these numbers is spelled
            return False
        while self._unread:
            rows, column = self._unread.pop()
            self._numbers.update(map(itemgetter(column), rows))
        return number in self._numbers


@dataclass(frozen=True)
class TaskWords:
    """What `words.words_of` gives for all the points of a task, in two parts."""

    texts: set[str] = field(default_factory=set)
    numbers: WholeNumbers = field(default_factory=WholeNumbers)
