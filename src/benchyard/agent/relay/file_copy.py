"""The relay's end of a copy."""

from __future__ import annotations

from ..files import file_copy


class FileCopy:
    """The functions of `files.file_copy`, as an object that can be made when it is first needed."""

    def __init__(self) -> None:
        self.listing = file_copy.listing
        self.differing = file_copy.differing
        self.lacking = file_copy.lacking
        self.read = file_copy.read
        self.write = file_copy.write
        self.on_exit = file_copy.abandon
