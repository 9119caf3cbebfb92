"""Reading named columns of a CSV file that a run left."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchyard.analysis import output
from benchyard.errors import shorten

_SEPARATORS = ",;\t"


def cells(path: Path, names: Sequence[str]) -> Iterator[list[str]]:
    """For each row that fills all these columns, their cells. ValueError says what is wrong with the file."""
    lines = (line for block in output.blocks(path) for line in io.StringIO(block))
    heads = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    start, first = next(heads, (0, ""))
    if not first:
        return
    separator = max(_SEPARATORS, key=first.count)
    reader = csv.reader(itertools.chain([first], lines), delimiter=separator, skipinitialspace=True, strict=True)
    rows = ([cell.strip() for cell in row] for row in reader)
    try:
        header = next(rows)
        for name in (name for name in names if header.count(name) != 1):
            problem = "two columns" if name in header else "no column"
            raise csv.Error(f'the header has {problem} "{name}": {shorten(output.printable(", ".join(header)), 200)}')
        places = [header.index(name) for name in names]
        for row in filter(any, rows):
            if len(row) != len(header):
                raise csv.Error(f"the header has {len(header)} cells, but this row {len(row)}")
            if row != header and all(wanted := [row[place] for place in places]):
                yield wanted
    except csv.Error as error:
        raise ValueError(f"{path.name}:{start - 1 + reader.line_num}: {error}") from None
