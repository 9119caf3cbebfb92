"""From a file, compressed or not, to its text."""

import importlib
import io
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from benchyard.campaign.document import read_bytes
from benchyard.errors import InputError, Place
from benchyard.text.encoding import read_text

# The text is held in memory, and a small compressed file may unpack to any size.
MAX_BYTES = 512 << 20


class _Compression(NamedTuple):
    name: str
    start: bytes  # a pattern for how such a file begins
    module: str  # imported when needed, as Python may be built without it


_COMPRESSIONS = (
    _Compression("gzip", rb"\x1f\x8b", "gzip"),
    _Compression("bzip2", rb"BZh\d", "bz2"),
    _Compression("xz", rb"\xfd7zXZ", "lzma"),
)
# What to say of files that we do not read, by how they begin.
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV.",
    rb"(?s).{257}ustar(?:\0|  \0)": "a tar archive. Unpack it, and name the file in it.",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it.",
    rb"PAR1\x15": "a Parquet file. Save it as CSV.",
}


def load_text(path: Path) -> str:
    place = Place(str(path))
    data = read_bytes(path, MAX_BYTES)
    for compression in _COMPRESSIONS:
        if re.match(compression.start, data):
            data = _decompress(data, compression, place)
            break
    for start, description in _NOT_TEXT.items():
        if re.match(start, data):
            raise InputError(f"this is {description}", place)
    return read_text(data, str(path))


def _decompress(data: bytes, compression: _Compression, place: Place) -> bytes:
    library = importlib.import_module(compression.module)
    library_error = getattr(library, "LZMAError", zlib.error)
    try:
        unpacked: bytes = library.open(io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, library_error):
        raise InputError(f"this {compression.name} file is damaged or cut short. Fetch it again.", place) from None
    if len(unpacked) > MAX_BYTES:
        raise InputError(f"unpacked, this is larger than the limit of {MAX_BYTES >> 20} MiB.", place)
    return unpacked
