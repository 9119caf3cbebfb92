"""Running kubectl for one site, and what its failures mean."""

import json
import re
from collections.abc import Iterable

from benchyard.errors import SiteError
from benchyard.providers.base import QueueFullError, SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.commands import ErrorPatterns, error_type
from benchyard.providers.front_end import CommandResult, FrontEnd
from benchyard.providers.kubernetes.manifests import Object
from benchyard.providers.kubernetes.settings import KubernetesSite

INVALID = r'\((BadRequest|Invalid|NotFound)\)|" is invalid|error validating data: (?!failed to download)'
SUDO_ADVICE = "The site's `sudo: true` asks for privileged pods: remove it"
_ERRORS: ErrorPatterns = {
    r"exceeded quota|status unknown for quota": QueueFullError,
    INVALID: SubmitRejectedError,
    r"\((Forbidden|RequestEntityTooLarge)\)|denied (the )?request|unknown (shorthand )?flag": SubmitRejectedError,
    r"context was not found|context \S+ does not exist|no context exists": SubmitRejectedError,
    r"invalid configuration|error loading config|Missing or incomplete configuration": SubmitRejectedError,
    r"error: stat |invalid argument|does not match the namespace": SubmitRejectedError,
}
# kubectl tries localhost:8080 if it has no credentials at all.
_NOT_LOGGED_IN = r"Unauthorized|must be logged in|provide credentials|getting credentials|x509: |localhost:8080"


def as_stream(objects: Iterable[Object]) -> str:
    """For `-f -`."""
    return "".join(json.dumps(item) + "\n" for item in objects)


class Kubectl:
    """Runs kubectl with the site's context, namespace and options."""

    def __init__(self, site: KubernetesSite) -> None:
        self._site = site
        # Credentials that have worked may be between an expiry and a renewal, so their failure is then waited out.
        self.has_worked = False

    def argv(self, *arguments: str) -> list[str]:
        """With no --request-timeout: inside a pod, that makes kubectl ignore the pod's service account."""
        settings = self._site.settings
        argv = ["kubectl"]
        if settings.context:
            argv.append(f"--context={settings.context}")
        if settings.namespace:
            argv.append(f"--namespace={settings.namespace}")
        return [*argv, *settings.options, *arguments]

    async def run(self, front: FrontEnd, *arguments: str, stdin: str = "", requests: int = 0) -> CommandResult:
        """kubectl makes its `requests` one after the other, so each gets another second."""
        return await front.run(self.argv(*arguments), stdin=stdin, timeout_s=60 + requests)

    async def get(self, front: FrontEnd, kinds: str, selection: str) -> list[Object]:
        result = await self.run(front, "get", kinds, selection, "--output=json")
        self.check(result)
        try:
            return list(json.loads(result.stdout)["items"])
        except (ValueError, KeyError, TypeError):
            raise SchedulerUnreachableError(f"kubectl gave no list of {kinds}: {result.words}") from None

    def check(self, result: CommandResult) -> None:
        if result.code != 0:
            raise self.error(result)
        self.has_worked = True

    def error(self, result: CommandResult) -> SiteError:
        lines = [line for line in result.stderr.splitlines() if not re.match(r"Warning: |.*\(AlreadyExists\)", line)]
        complaint = "\n".join(lines) if result.code else ""
        error = error_type(_ERRORS, complaint)
        if not error and not self.has_worked and re.search(_NOT_LOGGED_IN, complaint):
            error = SubmitRejectedError
        words = CommandResult(result.code, "", "\n".join(_without_repeats(lines))).words
        if self._site.sudo and "privileged" in words:
            words = f"{words.rstrip('.')}. {SUDO_ADVICE}"
        words = words.replace('error when creating "STDIN": ', "").removeprefix("error: ")
        return (error or SchedulerUnreachableError)(f"kubectl: {words}")


def _without_repeats(lines: list[str]) -> list[str]:
    """kubectl logs each of its tries before it sums up, and says the same of every Job."""
    summary = [line for line in lines if not re.match(r"[EWI][0-9]{4} ", line)]
    first_of_its_kind: dict[str, str] = {}
    for line in summary or lines:
        first_of_its_kind.setdefault(re.sub(r'"benchyard-[^"]*"', "", line), line)
    return list(first_of_its_kind.values())
