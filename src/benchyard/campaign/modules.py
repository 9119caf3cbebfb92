"""The key `modules`: the shell code that loads them with Lmod or Environment Modules, and where that cannot be done."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from benchyard.agent.rules.quoting import quote
from benchyard.errors import InputError, Place, shorten
from benchyard.model.site import Site
from benchyard.text.values import Value, spell

# After loading, it has the full names of all loaded modules, with colons between. It is stored with each result.
LOADED_VARIABLE = "BENCHYARD_MODULES"
# The last line of a failure to load begins with this.
FAILURE_PREFIX = "modules: "
_POSIX_SHELL = re.compile(r"(ba|da|a|z|k|mk)?sh")

# `module` is a function that a login shell gets from /etc/profile.d. Its exit status cannot be trusted, so what counts
# is LOADEDMODULES. Lmod sets BASH_ENV, by which every shell of a timed command would set Lmod up again.
# Its advice on an unknown module is too long for a message, and is in the log already.
_FUNCTIONS = r"""
benchyard_fail() { echo "modules: $*" >&2; return 1; }
benchyard_has_tool() { command -v module >/dev/null 2>&1; }
benchyard_find_tool() {
  benchyard_has_tool && return
  benchyard_path=${MODULEPATH-} benchyard_start=${BASH_ENV-}
  benchyard_file=${MODULESHOME-}/init/${BASH_VERSION:+ba}sh
  if [ -n "${MODULESHOME-}" ] && [ -r "$benchyard_file" ]; then . "$benchyard_file" >/dev/null; fi
  if ! benchyard_has_tool; then
    for benchyard_file in $(grep -il module /etc/profile.d/*.sh 2>/dev/null); do . "$benchyard_file" >/dev/null; done
  fi
  case :${MODULEPATH-}: in *:"$benchyard_path":*) ;; *)
    [ -z "$benchyard_path" ] || export MODULEPATH="$benchyard_path${MODULEPATH:+:$MODULEPATH}"
  esac
  [ -n "$benchyard_start" ] || unset BASH_ENV
  benchyard_has_tool
}
benchyard_is_listed() {
  case :${LOADEDMODULES-}: in *:"$1":* | *:"$1"/* | *:"$1".*) return 0; esac
  return 1
}
benchyard_load_one() {
  benchyard_before=${LOADEDMODULES-}
  module load "$1" >&2 || return
  if benchyard_is_listed "$1"; then benchyard_listed="$benchyard_listed $1"; return; fi
  [ "${LOADEDMODULES-}" != "$benchyard_before" ] && module is-loaded "$1" >/dev/null 2>&1
}
benchyard_load() {
  benchyard_wanted=$* benchyard_listed=
  if ! benchyard_find_tool; then
    [ -n "$benchyard_wanted" ] || return 0
    benchyard_fail "found neither Lmod nor Environment Modules on $(uname -n), in MODULESHOME or /etc/profile.d"
    return
  fi
  module purge >&2
  for benchyard_name in $benchyard_wanted; do
    benchyard_load_one "$benchyard_name" && continue
    benchyard_reason=$(module load "$benchyard_name" 2>&1 | tr -s ' \t\n' '   ') || :
    benchyard_fail "$benchyard_name did not load: ${benchyard_reason%% Please check the spelling*}"
    return
  done
  for benchyard_name in $benchyard_listed; do
    benchyard_is_listed "$benchyard_name" && continue
    benchyard_fail "$benchyard_name was replaced by a later module. Loaded: $LOADEDMODULES"
    return
  done
  export BENCHYARD_MODULES="${LOADEDMODULES-}"
}
benchyard_require_versions() {
  for benchyard_name; do
    case :$LOADEDMODULES: in *:"$benchyard_name":*) continue; esac
    benchyard_fail "a host with no Python needs the full name of $benchyard_name, as its default may change." \
      "Loaded: $LOADEDMODULES"
    return
  done
}
benchyard_flags=$-; set +u
"""


def module_name(value: Value) -> str:
    name = spell(value)
    if not re.fullmatch(r"\w[\w.+@:/=~-]{0,499}", name, re.ASCII):
        raise ValueError(f'"{shorten(name)}" is not the name of a module. List them like [gcc/12, openmpi].')
    return name.rstrip("/")


def loading_script(names: Sequence[str], needs_versions: bool = False) -> str:
    """Shell lines that leave just these modules loaded, or else exit with the reason as their last line."""
    words = " ".join(map(quote, names))
    lines = [_FUNCTIONS, f"benchyard_load {words} || exit 1"]
    if needs_versions:
        lines.append(f"benchyard_require_versions {words} || exit 1")
    lines.append("case $benchyard_flags in *u*) set -u; esac\n")
    return "\n".join(lines)


def in_shell(script: str, shell: Sequence[str] | None) -> list[str]:
    """The command that runs a script in the task's shell. Words that are added to it become the script's arguments."""
    if not shell:
        return ["sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$0" benchyard "$@"', script]
    return [*(shell[:-1] if shell[-1] == "-c" else shell), "-c", script, "benchyard"]


def check(order: Mapping[str, Any], site: Site, place: Place) -> None:
    """Refuse `modules` where the hosts' own cannot be loaded."""
    if not order["modules"]:
        return
    advice = "If the image has modules of its own, load them in `activate`."
    if "container" in order:
        raise InputError(f"`modules` are the host's, and a `container` does not see them. {advice}", place)
    for part in site.parts():
        if part.makes_hosts:
            raise InputError(
                f'the site "{part.label}" makes its hosts from an image, with no `modules`. {advice}', place
            )
    if not has_posix_shell(order):
        advice = "Remove `shell`, and name that interpreter in `run`."
        raise InputError(f"`modules` are loaded by the task's `shell`, which must be like sh. {advice}", place)


def has_posix_shell(order: Mapping[str, Any]) -> bool:
    return any(_POSIX_SHELL.fullmatch(posixpath.basename(word)) for word in order.get("shell", ["sh"]))
