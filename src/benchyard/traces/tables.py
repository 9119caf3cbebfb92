"""The tables that describe workloads and clusters, and the numbers in their cells."""

import functools
import importlib
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchyard.analysis.export.markup import FORMULA
from benchyard.campaign.document import read_bytes
from benchyard.errors import InputError, Place, shorten
from benchyard.text.encoding import read_text
from benchyard.text.tables import Columns, Header, check_row, find_header, lines_of, read_rows

MAX_BYTES = 512 << 20
MAX_NUMBER = 1e12
_UNKNOWN = frozenset(("", "-", "na", "n/a", "nan", "none", "null", "unknown"))
# Comments, and the prompts and statuses around output that was copied from a terminal.
_COMMENT_MARKS = r"#(?!N/A|[A-Z/0]+[!?])|//|```|sep=|\$ |\[exit "
COMMENT = re.compile(rf'\s*"?(?:{_COMMENT_MARKS}|; )')
# Where semicolons separate, a row that begins with one has an empty first cell.
_COMMENT_AMONG_SEMICOLONS = re.compile(rf'\s*"?(?:{_COMMENT_MARKS})')
_POINT_FOR_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_DECIMAL_POINT = re.compile(r"\d*\.\d+")
_DECIMAL_COMMA = re.compile(r"[\d.]+,\d+")
_IN_SECONDS = ("s", "sec", "seconds")
_CLOCK = re.compile(r"(?:(\d{1,6})-)?(\d{1,6}):([0-5]?\d):([0-5]\d(?:\.\d+)?)")
# By how such a file begins. Python may be built without some of these modules, so each is imported when needed.
_PACKED = {rb"\x1f\x8b": ("gzip", "gzip"), rb"BZh\d": ("bzip2", "bz2"), rb"\xfd7zXZ": ("xz", "lzma")}
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV.",
    rb"(?s).{257}ustar(?:\0|  \0)": "a tar archive. Unpack it, and name the file in it.",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it.",
    rb"PAR1\x15": "a Parquet file. Save it as CSV.",
}


def _unpacked(data: bytes, place: Place) -> bytes:
    for start, (name, module) in _PACKED.items():
        if re.match(start, data):
            library = importlib.import_module(module)
            try:
                data = library.open(io.BytesIO(data)).read(MAX_BYTES + 1)
            except (OSError, EOFError, getattr(library, "LZMAError", zlib.error)):
                raise InputError(f"this {name} file is damaged or cut short. Fetch it again.", place) from None
            if len(data) > MAX_BYTES:
                raise InputError(f"unpacked, this is larger than the limit of {MAX_BYTES >> 20} MiB.", place)
            break
    for start, what in _NOT_TEXT.items():
        if re.match(start, data):
            raise InputError(f"this is {what}", place)
    return data


def load(path: Path) -> str:
    """A file's text, compressed or not."""
    return read_text(_unpacked(read_bytes(path, MAX_BYTES), Place(str(path))), str(path))


def number(cell: str, what: str, place: Place) -> float | None:
    """A number that is not negative. None if the cell is empty or stands for "unknown", as -1 does."""
    try:
        value = float(cell)
    except ValueError:
        value = _dressed(cell, what, place)
    if 0 <= value <= MAX_NUMBER:
        return value
    if value == -1 or value != value:
        return None
    problem = "which is negative" if value < 0 else f"above the limit of {MAX_NUMBER:.0e}"
    raise InputError(f"{what} is {shorten(cell)}, {problem}. Correct it, or remove the line.", place)


def _dressed(cell: str, what: str, place: Place) -> float:
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("\u2212", "-")
    if text in _UNKNOWN:
        return -1
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        advice = "Save numbers with a decimal point and without separators for thousands."
        raise InputError(f'{what} is "{cell}", which can be read in two ways. {advice}', place)
    if re.fullmatch(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?", text):
        return float(text.replace(",", ""))
    if re.fullmatch(r"-?[1-9]\d{0,2}(?:[ ']\d{3})+(?:[,.]\d+)?", text):
        text = re.sub("[ ']", "", text)
    if not re.fullmatch(r"-?\d+(?:[,.]\d+)?", text):
        raise InputError(f'{what} is "{shorten(cell)}", which is not a plain number. Write it like 90 or 1.5.', place)
    return float(text.replace(",", "."))


def required(cell: str, what: str, place: Place) -> float:
    if (value := number(cell, what, place)) is None:
        shown = f'"{cell}", which is negative or stands for unknown' if cell == "-1" else "not given"
        raise InputError(f"{what} is {shown}, and it is needed. Fill it in, or remove the line.", place)
    return value


def in_seconds(cell: str) -> str:
    """A length like 01:30:00 or 2-00:00:00 as plain seconds. Any other cell is left as it is."""
    if ":" not in cell or not (clock := _CLOCK.fullmatch(cell)):
        return cell
    days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
    return str(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def whole(value: float, what: str, place: Place, least: int = 1) -> int:
    if value % 1 or value < least:
        raise InputError(f"{what} is {value:g}. It must be a whole number, {least} or more.", place)
    return int(value)


def decimal(value: float | None) -> str:
    """To six decimals, without trailing zeros."""
    return "" if value is None else f"{value + 1e-10:.6f}".rstrip("0").rstrip(".")


def _needs_guard(text: str) -> bool:
    return bool(FORMULA.match(text) or COMMENT.match(text))


def text_cell(text: str) -> str:
    """Users' text as a CSV cell, which a spreadsheet will not run as a formula, nor we read back as a comment."""
    if text.isalnum():
        return text
    text = "'" + text if _needs_guard(text) else text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;|\s]', text) else text


def plain_text(cell: str) -> str:
    """The reverse of the guard that `text_cell` adds."""
    return cell[1:] if cell[:1] == "'" and _needs_guard(cell[1:]) else cell


@dataclass(frozen=True)
class TraceTable:
    """A file's text, and the header that was found in it."""

    text: str
    header: Header

    @property
    def place(self) -> Place:
        return self.header.place

    @property
    def found(self) -> dict[str, int]:
        return self.header.found

    def rows(self) -> Iterator[tuple[Place, dict[str, str]]]:
        """The known cells of each row that holds anything."""
        if self.header.separator == "," and '"' not in self.text:
            return self._rows()  # no cell can hold a decimal comma
        return self._checked_rows()

    def _rows(self) -> Iterator[tuple[Place, dict[str, str]]]:
        comment = _COMMENT_AMONG_SEMICOLONS if self.header.separator == ";" else COMMENT
        return self.named(read_rows(lines_of(self.text), self.header, comment))

    def _checked_rows(self) -> Iterator[tuple[Place, dict[str, str]]]:
        for place, cells in self._rows():
            for name, cell in _figures(cells):
                if _POINT_FOR_THOUSANDS.fullmatch(cell) and self._points_may_group:
                    advice = "Save numbers with a decimal point and without separators for thousands"
                    problem = f'{name} is "{cell}", in which the point may separate thousands.'
                    raise InputError(f"{problem} {advice}, and the file with commas between cells.", place)
            yield place, cells

    @functools.cached_property
    def _points_may_group(self) -> bool:
        """True beside a decimal comma, and between semicolons unless some number plainly has a decimal point."""
        has_decimal_point = False
        for _, cells in self._rows():
            for _, cell in _figures(cells):
                if _DECIMAL_COMMA.fullmatch(cell):
                    return True
                if _DECIMAL_POINT.fullmatch(cell) and not _POINT_FOR_THOUSANDS.fullmatch(cell):
                    has_decimal_point = True
        return self.header.separator == ";" and not has_decimal_point

    def named(self, rows: Iterable[tuple[Place, list[str]]]) -> Iterator[tuple[Place, dict[str, str]]]:
        needed = max(self.found.values()) + 1
        positions = self.found.items()
        for place, cells in rows:
            check_row(cells, self.header, needed, place)
            yield place, {name: cells[position] for name, position in positions}


def _figures(cells: dict[str, str]) -> Iterator[tuple[str, str]]:
    """All but a job's id, which may look like a number without being one."""
    return ((name, cell) for name, cell in cells.items() if not name.lower().startswith("job"))


def find_table(text: str, source: str, columns: Columns) -> TraceTable | None:
    """The table whose header names most `columns`, or None if no line names any. A title may end in `(s)`."""
    titles = {}
    for name, others in columns.items():
        titles[name] = [*others, *(f"{title} ({unit})" for title in (name, *others) for unit in _IN_SECONDS)]
    header = find_header(lines_of(text), source, titles, COMMENT)
    return TraceTable(text, header) if header and header.found else None


def need(table: TraceTable, names: Sequence[str], advice: str) -> None:
    if missing := [name for name in names if name not in table.found]:
        raise InputError(f"the header lacks {' and '.join(missing)}. {advice}", table.place)
