"""How an LSF job ended, from the report in its output file or from `bhist -l`."""

import itertools
import re
from dataclasses import dataclass

from benchyard.providers.base import Allocation, Job, Verdict
from benchyard.text import quantities

_VERDICTS: dict[str, Verdict] = {
    **dict.fromkeys(("TERM_RUNLIMIT", "TERM_CPULIMIT", "TERM_DEADLINE"), "timeout"),
    **dict.fromkeys(("TERM_MEMLIMIT", "TERM_SWAP"), "oom"),
    **dict.fromkeys(("TERM_PROCESSLIMIT", "TERM_THREADLIMIT"), "failed"),
    **dict.fromkeys(("TERM_OWNER", "TERM_FORCE_OWNER", "TERM_BUCKET_KILL"), "cancelled"),
    **dict.fromkeys(("TERM_ADMIN", "TERM_FORCE_ADMIN"), "cancelled"),
    **dict.fromkeys(("TERM_PREEMPT", "TERM_WINDOW", "TERM_LOAD", "TERM_CHKPNT"), "preempted"),
    **dict.fromkeys(("TERM_REQUEUE_OWNER", "TERM_REQUEUE_ADMIN"), "preempted"),
    **dict.fromkeys(("TERM_ZOMBIE", "TERM_REMOVE_HUNG_JOB", "TERM_CWD_NOTEXIST"), "node"),
}
# LSF announces the wall time with SIGUSR2, and does not always name the cause afterwards.
_USR2 = ("12", "USR2", "SIGUSR2", "User defined signal 2")
_USR2_EXIT_CODE = 140

_HEAD = re.compile(r"Sender: .*\n+Subject: Job (?P<job>\d+(?:\[\d+\])?): .*?(?P<done> Done)?$", re.MULTILINE)
_FOOT = re.compile(
    r"^-{20,}\n+(?:(?P<cause>TERM_.*)\n+)?(?P<exit>Successfully completed\.|Exited\b.*)\n+"
    r"(?:Resource usage summary:\n(?P<usage>(?:[ \t].*\n|\n)*))?"
    r"The output \(if any\) (?:follows:|(?P<last>is above this job summary\.))",
    re.MULTILINE,
)
_POSTSCRIPT = re.compile(r"\s*(PS:\s*Read file <.*> for stderr output of this job\.\s*)?")
# bhist indents the rest of a long line past the date, which has a year at some sites.
_WRAP = re.compile(r"\r?\n {21}(?: {5})?")
_EVENT = re.compile(r"^\w{3} +\w{3} +\d+ [\d:]+(?: \d{4})?: +(.*)", re.MULTILINE)


@dataclass(frozen=True)
class ExitStatus:
    """How a job ended, in LSF's terms."""

    exit_code: int | None = None
    signal: str = ""
    # As in "TERM_OWNER: job killed by owner". It decides, since a killed job may exit with any code.
    cause: str = ""

    @property
    def term(self) -> str:
        found = re.search(r"TERM_\w+", self.cause)
        return found[0] if found else ""

    @property
    def verdict(self) -> Verdict:
        if self.term in _VERDICTS:
            return _VERDICTS[self.term]
        if self.exit_code == 0:
            return "done"
        if self.term:
            return "unknown"
        if self.exit_code == _USR2_EXIT_CODE or self.signal in _USR2:
            return "timeout"
        return "failed" if self.exit_code else "unknown"

    @property
    def reason(self) -> str:
        if self.cause:
            return self.cause.rstrip(".; ")
        if self.signal:
            return f"Exited by signal {self.signal}"
        return f"Exited with exit code {self.exit_code}" if self.exit_code else ""


@dataclass(frozen=True)
class JobReport:
    """What LSF writes to a job's output file each time that the job has run."""

    job: str
    ending: ExitStatus
    hosts: tuple[str, ...]
    slots: int | None
    wall_s: float | None
    max_rss_bytes: float | None
    final: bool  # False where the job is known to have been queued again

    def ended(self, job: Job) -> Job:
        """The job as this report leaves it."""
        ending = self.ending
        measured = usage(self.wall_s, self.max_rss_bytes)
        hosts = self.hosts or job.hosts
        return Job(
            job.id,
            job.name,
            "ended",
            ending.reason,
            ending.verdict,
            hosts=hosts,
            usage=measured,
            allocation=Allocation(cores=self.slots),
        )


def reports(text: str, job: str) -> list[JobReport]:
    """The job's whole reports, one for each time that it ran. Those of other jobs are only something it printed."""
    text = "\n".join(line.rstrip() for line in text.splitlines()) + "\n"
    heads = [head for head in _HEAD.finditer(text) if head["job"] == job]
    found = []
    for head, following in itertools.zip_longest(heads, heads[1:]):
        body = text[head.end() : following.start() if following else None]
        if report := _report(job, body, is_done=bool(head["done"]), is_last=following is None):
            found.append(report)
    return found


def _report(job: str, body: str, is_done: bool, is_last: bool) -> JobReport | None:
    """From what follows a head, up to the next. None if it is cut short."""
    feet = list(_FOOT.finditer(body))
    if not feet:
        return None
    # The job's script comes before the true foot and its output may come after, and either can look like one.
    agreeing = [foot for foot in feet if foot["exit"].startswith("Succ") == is_done]
    foot = (agreeing or feet)[0]
    ending = _ending(foot["exit"], foot["cause"] or "")
    has_printed_since = foot["last"] and not _POSTSCRIPT.fullmatch(body, foot.end())
    summary = dict(re.findall(r"^\s*(\w[\w ]*?) *:[ \t]*(.*)", foot["usage"] or "", re.MULTILINE))
    where = re.search(r"executed on host\(s\) (.*?), in queue", body[: foot.start()], re.DOTALL)
    return JobReport(
        job,
        ending,
        hosts=hosts(where[1]) if where else (),
        slots=slots(where[1]) if where else None,
        wall_s=seconds(summary.get("Run time", "")),
        max_rss_bytes=size_bytes(summary.get("Max Memory", "")),
        final=is_last and not has_printed_since and "REQUEUE" not in ending.term,
    )


def history(text: str) -> list[Job]:
    """The jobs that `bhist -l` shows to have ended."""
    blocks = re.split(r"^(?=Job <\d)", _WRAP.sub("", text), flags=re.MULTILINE)
    return [job for job in map(_ended_job, blocks) if job]


def _ended_job(block: str) -> Job | None:
    head = re.match(r"Job <(\d+(?:\[\d+\])?)>(?:, Job Name <([^>\[]*))?", block)
    if not head:
        return None
    last_exit = ""
    cause = ""
    where: tuple[str, ...] = ()
    for event in _EVENT.findall(block):
        if re.match(r"(\[\d+\] )?(Dispatched|Pending)", event, re.IGNORECASE):  # it has started, or waits, again
            last_exit = ""
            cause = ""
            where = hosts(" ".join(re.findall(r"<[^>]*>", event.partition(",")[0])))
        elif event.startswith(("Done successfully", "Exited")):
            last_exit = event
        elif event.startswith("Completed <exit>"):
            last_exit = last_exit or event
            cause = event.partition(";")[2].strip()
    if not last_exit:
        return None
    ending = _ending(last_exit, cause)
    return Job(head[1], head[2] or "", "ended", ending.reason, ending.verdict, hosts=where)


def _ending(words: str, cause: str) -> ExitStatus:
    if words.startswith(("Successfully", "Done")):
        return ExitStatus(0, cause=cause)
    if named := re.search(r"TERM_\w+", words):
        return ExitStatus(cause=cause or named[0])
    code = re.search(r"exit code (\d+)", words)
    signal = re.search(r"signal(?: termination:)? ([^.]+)", words)
    return ExitStatus(int(code[1]) if code else None, signal[1] if signal else "", cause)


def usage(wall_s: float | None, max_rss_bytes: float | None) -> dict[str, float]:
    """For `Job.usage`."""
    measured = {"wall_s": wall_s, "max_rss_bytes": max_rss_bytes}
    return {name: value for name, value in measured.items() if value is not None}


def hosts(text: str) -> tuple[str, ...]:
    """From `2*a:2*b`, `a:a:b:b` or `<2*a> <2*b>`."""
    return tuple(dict.fromkeys(word.rpartition("*")[2] for word in re.findall(r"[^\s:<>]+", text)))


def slots(text: str) -> int | None:
    """How many a job has in all, from the same text as for `hosts`."""
    counts = [int(count or 1) for count in re.findall(r"(?:([0-9]{1,9})\*)?[^\s:<>]+", text)]
    return sum(counts) or None


def seconds(text: str) -> float | None:
    """From `12 second(s)`, `12.00 sec.` or `00:00:12`, as the site likes."""
    if clock := re.match(r"\d+:\d\d:\d\d", text):
        return float(quantities.clock_s(clock[0]) or 0)
    plain = re.match(r"(\d+(?:\.\d+)?) *sec", text)
    return float(plain[1]) if plain else None


def size_bytes(text: str) -> float | None:
    """From `1184 MB` or `5.2 Gbytes`."""
    found = re.match(r"(\d+(?:\.\d+)?) *([KMGTPE])", text.upper())
    if not found:
        return None
    return float(found[1]) * (1 << 10 * " KMGTPE".index(found[2]))
