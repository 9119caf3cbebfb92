"""Writing a file that the user has named."""

import os

from benchyard.errors import InputError
from benchyard.model.plan import RESULTS_MARKER


def write_output(data: bytes, path: str) -> None:
    """Refuses to replace a campaign file or a part of a results folder, which a slip in the arguments would do."""
    if os.path.exists(path):
        is_in_results = os.path.exists(os.path.join(os.path.dirname(path), RESULTS_MARKER))
        if is_in_results and os.path.basename(path) in (RESULTS_MARKER, "journal.jsonl", "accepted.jsonl", "lock"):
            raise InputError(f"-o names the file to write, and {path} is part of the results. Choose another.")
        if path.lower().endswith((".yaml", ".yml")):
            raise InputError(f"-o names the file to write, and {path} is a campaign file. Choose another.")
    try:
        with open(path, "wb") as file:
            file.write(data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another file with -o.") from None
