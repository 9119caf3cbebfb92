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
_COMMIT_ID = re.compile(r"[0-9a-f]{7,64}\b")  # it can never move


def resolve(repository: Path, words: Iterable[str]) -> dict[str, str]:
    """The words that are revisions, such as `main` and `HEAD:src/app.c`, each with its object's type and id."""
    candidates = sorted(word for word in words if _REVISION.fullmatch(word) and not _COMMIT_ID.match(word))
    candidates = candidates[:_MOST_WORDS]
    answers = git(repository, "cat-file", "--batch-check=%(objecttype) %(objectname)", given="\n".join(candidates))
    return {
        word: answer
        for word, answer in zip(candidates, answers.splitlines(), strict=False)
        if answer.startswith(("commit ", "tag ", "tree ", "blob "))
    }


def content(repository: Path, resolved: str, campaign_files: Iterable[Path]) -> str:
    """A digest that stays the same when a commit changes only notes, results or the campaign file."""
    kind, object_id = resolved.split()
    if kind == "blob":
        return object_id
    entries = git(repository, "ls-tree", "-r", "-z", "--full-tree", object_id).split("\0")
    names = [entry.partition("\t")[2] for entry in entries]
    results = tuple(name.removesuffix(RESULTS_MARKER) for name in names if name.endswith(f"/{RESULTS_MARKER}"))
    own = {path.name for path in campaign_files}
    top = repository / git(repository, "rev-parse", "--show-cdup").strip()
    exports = {name for name in names if name.endswith((".csv", ".json", ".txt")) and kinds.is_of_benchyard(top / name)}
    kept = [
        entry
        for entry, name in zip(entries, names, strict=True)
        if not (kinds.is_notes(name) or name.startswith(results) or name in exports or os.path.basename(name) in own)
    ]
    return digest(os.fsencode("\0".join(kept)))
