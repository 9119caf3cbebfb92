"""The git revisions that commands name, and what each holds."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from benchyard.model.plan import RESULTS_MARKER, digest
from benchyard.reuse import kinds
from benchyard.reuse.listing import git

_MOST_WORDS = 5000
_REVISION = re.compile(r"[A-Za-z_@][\w./@{}~^:+-]*")
_COMMIT_ID = re.compile(r"[0-9a-f]{7,64}\b")  # left out, as it always stands for the same content


def resolve(repository: Path, words: Iterable[str]) -> dict[str, str]:
    """The words that are revisions, such as `main` and `HEAD:src/app.c`, each with its object's type and id."""
    candidates = sorted(word for word in words if _REVISION.fullmatch(word) and not _COMMIT_ID.match(word))
    candidates = candidates[:_MOST_WORDS]
    answers = git(repository, "cat-file", "--batch-check=%(objecttype) %(objectname)", stdin="\n".join(candidates))
    return {
        word: answer
        for word, answer in zip(candidates, answers.splitlines(), strict=False)
        if answer.startswith(("commit ", "tag ", "tree ", "blob "))
    }


def content(repository: Path, resolved: str, campaign_files: Iterable[Path]) -> str:
    """A digest of a revision's files. Notes, results and the campaign file are left out of it."""
    kind, object_id = resolved.split()
    if kind == "blob":
        return object_id
    entries = git(repository, "ls-tree", "-r", "-z", "--full-tree", object_id).split("\0")
    names = [entry.partition("\t")[2] for entry in entries]
    results_folders = tuple(name.removesuffix(RESULTS_MARKER) for name in names if name.endswith(f"/{RESULTS_MARKER}"))
    campaign_names = {path.name for path in campaign_files}
    top = repository / git(repository, "rev-parse", "--show-cdup").strip()
    exports = {name for name in names if name.endswith((".csv", ".json", ".txt")) and kinds.is_of_benchyard(top / name)}
    kept = []
    for entry, name in zip(entries, names, strict=True):
        is_result = name.startswith(results_folders) or name in exports
        if not (is_result or kinds.is_notes(name) or os.path.basename(name) in campaign_names):
            kept.append(entry)
    return digest(os.fsencode("\0".join(kept)))
