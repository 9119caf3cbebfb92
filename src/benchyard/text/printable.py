"""Text that came from a program, made safe to match and to show."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def plain(data: bytes) -> str:
    """Text with no colour codes, and with every kind of line end made a newline."""
    text = data.decode(errors="replace").removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return without_colours(text)


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text else text


def printable(text: str) -> str:
    """Text in which control characters are replaced, but for tabs and newlines."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", "\ufffd", text)
