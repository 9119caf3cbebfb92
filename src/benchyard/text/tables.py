"""Tables of named columns, as people and spreadsheets save them.

`find_header` looks at the first lines, and `read_rows` at all of them. Both take any iterable of lines with their line
ends, from the file's first, so that a large file need not be in memory.
"""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from benchyard.errors import InputError, Place, shorten

# In order of preference. A space stands for any run of spaces and tabs.
SEPARATORS = ",;\t| "
HEADER_WITHIN_LINES = 200
# A # alone may begin a value, such as a colour. A spreadsheet puts quotes around a comment that holds its separator.
COMMENT = re.compile(r'\s*"?#(?:[ \t"]|[,;|]*$)')
_UNIT_WORD = (
    r"[kKMGTP]?i?[Bb](?:ps)?|[nu\u00b5\u03bcm]?s|[kMG]?Hz|[mk]?[WJV]|[cmk]m|h|%|#|\u00b0C"
    r"|(?i:(?:[kmgt]i?)?(?:bytes?|bits?|flops?)|secs?|(?:milli|micro|nano)?seconds?|minutes?|hours?|days?|count|units?"
    r"|number|percent|cores|threads|nodes|ranks|gpus|cpus|items|elements|ops|iterations|samples|int|integer|float)"
)
# A cell that names a unit, as in a second row of a header.
UNIT = re.compile(rf"\[[^\[\]]{{0,20}}\]|\(\D{{0,20}}\)|(?:in )?(?:{_UNIT_WORD})(?:/(?:{_UNIT_WORD}|min))?")
_HEADER_WITHIN_CHARACTERS = 1 << 20
_LONGEST_QUOTED_ROW = 1 << 20
# Excel's hint, a line of dashes or equals signs, and a Markdown fence.
_DECORATION = re.compile(r'\s*+(?:"?sep=|```|(?=[-=+:|,;\s]*+$).*(?:---|===))')

# The columns to look for. Each has its name, and further titles that it may bear, the preferred first.
Columns = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Header:
    """The line that names a table's columns."""

    place: Place
    separator: str
    titles: list[str]  # as written; empty above a column that has none
    found: dict[str, int]  # the position of each column that was looked for and is there


def fold(title: str) -> str:
    """What is compared of a title: `Block size`, `block-size` and `BLOCK_SIZE` are alike."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", title).lower())


def lines_of(text: str) -> Iterator[str]:
    """The lines one at a time, since a list of them would take several times the text's size."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def find_header(
    lines: Iterable[str], source: str, columns: Columns, comment: re.Pattern[str] = COMMENT
) -> Header | None:
    """The early line that names most of `columns`, under whichever separator shows that. None if all are empty.

    Of lines that name equally many, or none, it is the first that has more than one cell.
    """
    spellings = {name: [fold(title) for title in (name, *others)] for name, others in columns.items()}
    best: Header | None = None
    best_score: tuple[int, ...] = ()
    for number, line in enumerate(_early(lines), 1):
        if len(line) >= csv.field_size_limit() or _DECORATION.match(line):
            continue
        is_comment = bool(comment.match(line))
        for separator in _separators_in(line):
            titles = _split(line.lstrip("#"), separator)
            found = _positions(titles, spellings)
            filled = sum(1 for title in titles if title)
            # A comment or a sentence may mention a column without being the header.
            is_prose = is_comment or separator == " "
            if not filled or (is_prose and len(found) < 2):
                continue
            score = (len(found), not is_comment, separator != " ", filled > 1)
            if score > best_score:
                best = Header(Place(source, number), separator, titles, found)
                best_score = score
    if best:
        _check_distinct(best)
    return best


def read_rows(
    lines: Iterable[str], header: Header, comment: re.Pattern[str] = COMMENT
) -> Iterator[tuple[Place, list[str]]]:
    """The cells of each row under the header. Comments, empty rows and repeats of the header are skipped."""
    numbered = enumerate(lines, 1)
    for number, line in numbered:
        if number <= header.place.line or comment.match(line) or _DECORATION.match(line):
            continue
        place = Place(header.place.source, number)
        cells = _quoted_row(line, numbered, header.separator, place) if '"' in line else _split(line, header.separator)
        if any(cells) and cells != header.titles:
            yield place, cells


def check_row(cells: Sequence[str], header: Header, needed: int, place: Place) -> None:
    """Refuse a row that has fewer cells than are `needed`, or that goes on past the header's end."""
    if len(cells) >= needed and not any(cells[len(header.titles) :]):
        return
    named = sum(1 for title in header.titles if title)
    problem = f"this row has {len(cells)} cells, but the header names {named}, on line {header.place.line}."
    advice = f"Give it one cell per column, with quotes around text that holds {header.separator!r}"
    raise InputError(f'{problem} {advice}, or make it a comment with "# ".', place)


def _early(lines: Iterable[str]) -> Iterator[str]:
    length = 0
    for line in itertools.islice(lines, HEADER_WITHIN_LINES):
        length += len(line)
        if length > _HEADER_WITHIN_CHARACTERS:
            return
        yield line


def _separators_in(line: str) -> list[str]:
    """The comma is always tried, since a table may have one column."""
    return [separator for separator in SEPARATORS if separator == "," or separator in line]


def _positions(titles: Sequence[str], spellings: Mapping[str, Sequence[str]]) -> dict[str, int]:
    exact = {title: position for position, title in enumerate(titles)}
    folded = {fold(title): position for position, title in enumerate(titles) if title}
    found = {}
    for name, known in spellings.items():
        if name in exact:
            found[name] = exact[name]
            continue
        # `n` and `N` may both be looked for, and the column `N` is then not also `n`.
        matches = [folded[title] for title in known if title in folded and titles[folded[title]] not in spellings]
        if matches:
            found[name] = matches[0]
    return found


def _check_distinct(header: Header) -> None:
    taken = set(header.found.values())
    spare = {fold(title) for position, title in enumerate(header.titles) if position not in taken}
    for name, position in header.found.items():
        if fold(header.titles[position]) in spare:
            raise InputError(f'two columns are named "{shorten(name)}". Rename one.', header.place)


def _reader(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    if '"' in line:
        cells = next(_reader([line.replace("\r", " ").strip(" \n")], separator), [])
    elif separator == " ":
        cells = line.split()
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _quoted_row(first: str, following: Iterator[tuple[int, str]], separator: str, place: Place) -> list[str]:
    """The cells of a row that holds quotes. It takes as many of the `following` lines as its quotes span."""
    taken = [first.lstrip(" ")]

    def lines() -> Iterator[str]:
        yield taken[0]
        length = 0
        for _, line in following:
            length += len(line)
            if length > _LONGEST_QUOTED_ROW:
                break
            taken.append(line)
            yield line
        raise InputError("a quote opens on this row and never closes.", place)

    try:
        cells = next(_reader(lines(), separator))
        if len(taken) > 1:
            # Two stray quotes would otherwise join all the rows between them into one cell.
            next(_reader(taken, separator, strict=True))
    except csv.Error as error:
        raise InputError(f"cannot read this row: {error}. Check its quotes.", place) from None
    return [cell.strip() for cell in cells]
