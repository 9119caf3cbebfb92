"""The inherited variables that can change a result."""

import os
import re
from collections.abc import Iterable

from benchyard.model.plan import digest

# Programs read these by themselves.
_TUNING = re.compile(
    r"LD_LIBRARY_PATH|LD_PRELOAD|PYTHONPATH|CC|CXX|FC|CFLAGS|CXXFLAGS|LDFLAGS|\w+_NUM_THREADS|(OMP|GOMP|KMP|NCCL)_\w+"
)
# Credentials, and what differs from one login or job to the next.
_IGNORED = re.compile(
    r".*(KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL).*|(SSH|XDG|LC|BENCHYARD|SLURM|LSB|OAR|PBS|SGE|CI|GITHUB)_.*"
    r"|.*_VISIBLE_DEVICES|_|PATH|PWD|OLDPWD|HOME|USER|LOGNAME|HOSTNAME|TMPDIR|TERM|COLUMNS|LINES|SHLVL|DISPLAY|LANG"
)
_IN_SHELL = re.compile(r"\$\{?([A-Za-z_]\w*)")
_IN_CODE = re.compile(r"""(?:environ(?:\.get)?|getenv|ENV)\s*[(\[{]\s*["'](\w+)""")
_DIGEST_CHARACTERS = 4  # enough to notice a change, and too few to tell a value by


def read_by(text: str) -> set[str]:
    """The variables that a command or a script reads."""
    names = {*_IN_SHELL.findall(text), *_IN_CODE.findall(text)}
    return {name for name in names if not _IGNORED.fullmatch(name)}


def tuning(names: Iterable[str]) -> set[str]:
    """Those of the variables that programs obey even where no command mentions them."""
    return {name for name in names if _TUNING.fullmatch(name) and not _IGNORED.fullmatch(name)}


def fingerprint(name: str) -> str:
    """A short digest of a variable's value. It is empty if the variable is not set."""
    if name not in os.environ:
        return ""
    return digest(os.fsencode(os.environ[name]))[:_DIGEST_CHARACTERS]
