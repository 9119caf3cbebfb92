"""Refuses a task's choice of hosts on a site that would ignore it, since its rows would be labelled wrongly."""

import itertools
import re
from collections.abc import Iterator, Sequence

from benchyard.campaign.site_keys import TaskOnSite
from benchyard.errors import InputError, shorten
from benchyard.model.site import Site

_ANY = r".*"
_NOT_A_NUMBER = r"(?![0-9]+$).+"  # to LSF, -C, -F and -p with a number are limits
_GPU_MODEL = r"(.*,)?(gpu:)?(?!gpu:)[A-Za-z][\w.-]*:[0-9]+(,.*)?"
# The options of sbatch, bsub, oarsub and qsub that choose hosts, each with the values for which it does.
_CHOOSING = {
    "--nodelist": _ANY,
    "--nodefile": _ANY,
    "--exclude": _ANY,
    "--constraint": _ANY,
    "--prefer": _ANY,
    "--partition": _ANY,
    "--reservation": r"(?![0-9]{4}-).*",  # to OAR it is a date
    "--property": _ANY,
    "--resource": r".*\{.*",
    "--gres": r"(.*,)?gpu:[A-Za-z].*",
    "--gpus": _GPU_MODEL,
    "--gpus-per-node": _GPU_MODEL,
    "--gpus-per-task": _GPU_MODEL,
    "-hostfile": _ANY,
    "-clusters": _ANY,
    "-gpu": r".*gmodel=.*",
    "-w": r"[^(]+",  # to LSF it is a dependency, such as done(12)
    "-x": r".+",  # to LSF it has no value, and means exclusive
    "-m": r"(?!(block|cyclic|plane|arbitrary|\*)).+",  # to Slurm it is a distribution
    "-C": _NOT_A_NUMBER,
    "-F": _NOT_A_NUMBER,
    "-p": _NOT_A_NUMBER,
    "-U": _ANY,
    "-G": _GPU_MODEL,
    "-l": r".*\{.*|(.*[,:])?(h|host|hostname|vnode|a|arch)=.*",
}
_ABBREVIATED_FROM = len("--part")
# In an LSF requirement, these are sizes that a run needs, and no choice among hosts.
_LSF_SIZES = {"mem", "maxmem", "swp", "maxswp", "tmp", "maxtmp", "ncpus", "ngpus"}


def refuse_ignored(site: Site, task: TaskOnSite, queue: str | None = None, options: Sequence[str] = ()) -> None:
    """For a site that submits no job for each run. `queue` and `options` are those of its reservation, if any."""
    resources = task.resources
    honoured = set(choosing(options))
    ignored = [f"the option {shorten(choice)}" for choice in choosing(resources.options) if choice not in honoured]
    if resources.queue and resources.queue in task.params and resources.queue != queue:
        ignored.append(f'the queue "{shorten(resources.queue)}"')
    if not ignored:
        return
    why = "makes all runs in one reservation" if site.reserves else "has no batch scheduler"
    raise InputError(
        f'{ignored[0]} chooses hosts, but the site "{site.label}" {why}, so the run could land on any of its '
        "hosts. Describe a site for each choice and give --site for each, or set it under `overrides`, "
        "with a `when` on site.name.",
        task.key_places["resources"],
    )


def choosing(options: Sequence[str]) -> Iterator[str]:
    """Those of a scheduler's options that choose hosts, each with its value."""
    for word, following in itertools.zip_longest(options, options[1:], fillvalue=""):
        name, value = _name_and_value(word, following)
        if name == "-R":
            chooses = _selects_hosts(value)
        else:
            chooses = name in _CHOOSING and bool(re.fullmatch(_CHOOSING[name], value, re.DOTALL))
        if chooses:
            yield f"{name} {value}"


def _name_and_value(word: str, following: str) -> tuple[str, str]:
    """From `--name=value`, `--name value`, `-n value` or `-nvalue`. A long name may be cut short."""
    value = "" if following.startswith("-") else following
    if word.startswith("--"):
        name, *attached = re.split("[= ]", word, maxsplit=1)
        if name not in _CHOOSING and len(name) >= _ABBREVIATED_FROM and name != "--nodes":
            name = next((full for full in _CHOOSING if full.startswith(name)), name)
        if attached:
            return name, attached[0]
        return name, value
    if word in _CHOOSING or len(word) <= 2:
        return word, value
    if word in ("-mig", "-wa", "-wt", "-pack"):  # LSF's, and no short option with a value
        return word, value
    return word[:2], word[2:].strip()


def _selects_hosts(requirement: str) -> bool:
    """In LSF, what stands outside any section is a selection too."""
    selection = re.sub(r"\b(?!select\[)\w+\[[^]]*\]+", "", requirement).replace("select[", "")
    return bool(set(re.findall(r"\b[A-Za-z_]\w*", selection)) - _LSF_SIZES)
