"""Tables of named columns, as people, schedulers and spreadsheets save them, and the numbers in their cells."""

import codecs
import csv
import importlib
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from benchyard.analysis.markup import FORMULA
from benchyard.campaign.document import decode, read_bytes
from benchyard.errors import InputError, Place, shorten

MAX_BYTES = 512 << 20
MAX_NUMBER = 1e12
_SEPARATORS = ",;\t| "
_MOST_LINES_ABOVE_HEADER = 200
_UNKNOWN = frozenset(("", "-", "na", "n/a", "nan", "none", "null", "unknown"))
_RULE = re.compile(r" *-{2,}(?: +-{2,})+ *")
# Comments, and the prompts and statuses around output that was copied from a terminal.
_REMARK = re.compile(r'\s*"?(?:#(?!N/A|[A-Z/0]+[!?])|//|; |```|sep=|\$ |\[exit )')
_CLOCK = re.compile(r"(?:(\d{1,6})-)?(\d{1,6}):([0-5]?\d):([0-5]\d(?:\.\d+)?)")
# By how such a file begins. Python may be built without some of these modules, so each is imported when needed.
_PACKED = {rb"\x1f\x8b": ("gzip", "gzip"), rb"BZh\d": ("bzip2", "bz2"), rb"\xfd7zXZ": ("xz", "lzma")}
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV.",
    rb"(?s).{257}ustar(?:\0|  \0)": "a tar archive. Unpack it, and name the file in it.",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it.",
    rb"PAR1\x15": "a Parquet file. Save it as CSV.",
}

Columns = Mapping[str, Sequence[str]]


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
    data = _unpacked(read_bytes(path, MAX_BYTES), Place(str(path)))
    try:
        return decode(data, str(path))
    except InputError:
        if b"\0" in data or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise
        # Older archives name people and places in Latin-1, in comments and in columns that are not read.
        return decode(data.decode("cp1252", "replace").encode(), str(path))


def lines_of(text: str) -> Iterator[str]:
    """Lazily, since a list of them would take several times the file's size."""
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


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


def moment(cell: str) -> float | None:
    """The seconds since 1970 of an ISO 8601 time, in UTC unless it says otherwise. None for any other text."""
    try:
        found = datetime.fromisoformat(cell.upper())
    except ValueError:
        return None
    return (found if found.tzinfo else found.replace(tzinfo=UTC)).timestamp()


def whole(value: float, what: str, place: Place, least: int = 1) -> int:
    if value % 1 or value < least:
        raise InputError(f"{what} is {value:g}. It must be a whole number, {least} or more.", place)
    return int(value)


def decimal(value: float | None) -> str:
    """To six decimals, without trailing zeros."""
    return "" if value is None else f"{value + 1e-10:.6f}".rstrip("0").rstrip(".")


def _needs_guard(text: str) -> bool:
    return bool(FORMULA.match(text) or _REMARK.match(text))


def text_cell(text: str) -> str:
    """Users' text as a CSV cell, which a spreadsheet will not run as a formula, nor we read back as a comment."""
    if text.isalnum():
        return text
    text = "'" + text if _needs_guard(text) else text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;|\s]', text) else text


def plain_text(cell: str) -> str:
    """The reverse of the guard that `text_cell` adds."""
    return cell[1:] if cell[:1] == "'" and _needs_guard(cell[1:]) else cell


def _folded(title: str) -> str:
    title = re.sub(r"[(\[](?:s|sec|seconds)[)\]]", "", unicodedata.normalize("NFKC", title).lower())
    return re.sub(r"[\W_]+", "", title)


@dataclass(frozen=True)
class Table:
    text: str
    place: Place  # of the header
    separator: str
    titles: list[str]
    found: dict[str, int]  # where each known column is

    def rows(self) -> Iterator[tuple[Place, dict[str, str]]]:
        """The known cells of each row that holds anything."""
        width = max(at for at, title in enumerate(self.titles) if title) + 1
        least, found = max(self.found.values()) + 1, self.found.items()
        for line, cells in self._cells():
            if not any(cells) or cells == self.titles:
                continue
            place = Place(self.place.source, line)
            if len(cells) < least or any(cells[max(width, len(self.titles)) :]):
                problem = f"this row has {len(cells)} cells, but the header on line {self.place.line} names {width}."
                raise InputError(f"{problem} Give it one cell per column, or begin it with #.", place)
            yield place, {name: cells[at] for name, at in found}

    def _cells(self) -> Iterator[tuple[int, list[str]]]:
        spans: list[tuple[int, int]] = []
        lines = enumerate(lines_of(self.text), 1)
        for at, line in lines:
            if at <= self.place.line or _REMARK.match(line):
                continue
            if at == self.place.line + 1 and _RULE.fullmatch(line.rstrip()):
                spans = [dashes.span() for dashes in re.finditer("-+", line)]
            elif spans and line.split() != self.titles:
                yield at, [line[start:end].strip() for start, end in spans]
            else:
                while _opens_quote(line, self.separator):
                    more = next(lines, None)
                    if more is None or len(line) > 10_000:
                        raise InputError("a quote opens on this row and never closes.", Place(self.place.source, at))
                    line += more[1]
                yield at, _split(line, self.separator)


def _opens_quote(line: str, separator: str) -> bool:
    # sacct, which separates with bars, quotes nothing: a quote there is part of a job's name.
    return separator != "|" and line.count('"') % 2 == 1 and (line[0] == '"' or separator + '"' in line)


def _split(line: str, separator: str) -> list[str]:
    if '"' in line and line.count('"') % 2 == 0 and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line.replace("\n", " ").strip(" ")], delimiter=separator, skipinitialspace=True), [])
    else:
        cells = line.split(None if separator == " " else separator)
    return [cell.strip() for cell in cells]


def find_table(text: str, source: str, columns: Columns) -> Table | None:
    """The table under the early line that names most `columns`. Each column has its titles, the preferred first."""
    titles = {name: [_folded(title) for title in (name, *others)] for name, others in columns.items()}
    best: Table | None = None
    for at, line in zip(range(1, _MOST_LINES_ABOVE_HEADER), lines_of(text), strict=False):
        if len(line) > 100_000 or line.startswith("$ ") or not re.search(r"[^\W\d]", line):
            continue
        for separator in _SEPARATORS:
            if separator != " " and separator not in line and len(columns) > 1:
                continue
            cells = _split(line.lstrip("#") if separator != " " else line, separator)
            folded = [_folded(cell) for cell in cells]
            places = {name: [folded.index(t) for t in known if t in folded] for name, known in titles.items()}
            found = {name: where[0] for name, where in places.items() if where}
            # A comment may describe the columns, so of two equal lines it is not the one to count.
            if found and (not best or len(found) + _is_remark(text, best) > len(best.found)):
                best = Table(text, Place(source, at), separator, cells, found)
    for name, at in best.found.items() if best else ():
        if best and [_folded(title) for title in best.titles].count(_folded(best.titles[at])) > 1:
            raise InputError(f'two columns are named "{name}". Rename one.', best.place)
    return best


def _is_remark(text: str, table: Table) -> bool:
    line = next(line for at, line in enumerate(lines_of(text), 1) if at == table.place.line)
    return bool(_REMARK.match(line))


def need(table: Table, names: Sequence[str], advice: str) -> None:
    if missing := [name for name in names if name not in table.found]:
        raise InputError(f"the header lacks {' and '.join(missing)}. {advice}", table.place)
