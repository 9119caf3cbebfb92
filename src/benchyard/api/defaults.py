"""The campaign, or the results, that a command means when it is given none."""

import os

from benchyard.errors import InputError
from benchyard.model.plan import RESULTS_MARKER

_COMMANDS_RESULTS = "results/commands"


def or_only_campaign(given: str | None) -> str:
    """With no argument, a command means the one campaign file in the current folder."""
    if given is not None:
        return given
    from benchyard.campaign import nearby

    found = nearby.yaml_files()
    if len(found) > 1:
        found = list(nearby.campaigns()) or found
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"there are several campaign files here. Name one of them: {', '.join(found)}.")
    raise InputError("there is no campaign file here. Name one, or write an example with `benchyard init`.")


def or_only_results(given: str | None) -> str:
    """With no argument or only `@TAG`: this results folder, those of the one campaign here, or those of `run -c`."""
    tag = given or ""
    if given is not None and (not given.startswith("@") or os.path.exists(given)):
        return given
    if os.path.exists(RESULTS_MARKER):
        return "." + tag
    from benchyard.campaign import nearby

    if not nearby.yaml_files() and os.path.isdir(_COMMANDS_RESULTS):
        return _COMMANDS_RESULTS + tag
    return or_only_campaign(None) + tag


def campaigns_here() -> list[str]:
    from benchyard.campaign import nearby

    return list(nearby.campaigns())
