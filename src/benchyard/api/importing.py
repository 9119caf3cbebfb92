"""The work of `benchyard import`."""

import importlib
from pathlib import Path

from benchyard.api.printout import Printout
from benchyard.importers.draft import Draft


def convert(kind: str, file: Path, folder: Path) -> Printout:
    """Another tool's file as a campaign that is to be kept in `folder`, with notes on what was not carried over."""
    draft = Draft(file, folder)
    importlib.import_module(f"benchyard.importers.{kind}").convert(draft)
    return Printout(draft.text().encode(), [f"Note: {note}" for note in draft.notes])
