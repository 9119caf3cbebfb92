"""From a file's bytes to its text."""

from benchyard.errors import InputError, Place

# Tried in this order, after a byte order mark. Latin-1 adds only the five bytes that Windows-1252 leaves undefined.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def read_text(data: bytes, name: str) -> str:
    """Text from UTF-8, UTF-16 with its byte order mark, or Windows-1252. Every line end becomes a line feed."""
    if not data:
        return ""
    # Libraries that guess by statistics misread a short file with one accented letter. This one goes by the list.
    from bs4 import UnicodeDammit

    text = UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or ""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError("this is not UTF-8 text. Save the file with the encoding UTF-8.", Place(name, line))
    return text
