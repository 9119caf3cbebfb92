"""Which commit a campaign was run from."""

import subprocess
from pathlib import Path


def git_state(folder: Path) -> tuple[str | None, bool | None]:
    """The commit, and whether tracked files differ from it. Untracked ones do not count, as results are such."""
    query = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        reply = subprocess.run(query, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return None, None
    lines = reply.stdout.decode(errors="replace").splitlines()
    commit = None
    is_dirty = False
    for line in lines:
        if line.startswith("# branch.oid ") and line.split()[2] != "(initial)":
            commit = line.split()[2]
        elif not line.startswith("#"):
            is_dirty = True
    return commit, is_dirty
