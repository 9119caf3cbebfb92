"""The log that the runs and the servers keep of themselves, apart from benchyard."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Start:
    """One start of a run's command."""

    token: str
    campaign: str
    run: str
    time: float
    hosts: tuple


class Answer(NamedTuple):
    """What a server has told a run."""

    label: str
    instance: str


@dataclass
class RunLog:
    """The dictionaries are by the token of a start."""

    starts: list = field(default_factory=list)
    done_at: dict = field(default_factory=dict)
    carried: dict = field(default_factory=dict)  # the tokens that it found in its checkpoint
    answers: dict = field(default_factory=dict)
    overlapping_instances: list = field(default_factory=list)  # servers that found another on their host


def read_log(path):
    log = RunLog()
    for line in path.read_text().split("\n")[:-1]:
        match line.split():
            case ["began", token, campaign, run, time, *hosts]:
                log.starts.append(Start(token, campaign, run, float(time), tuple(hosts)))
            case ["done", token, time]:
                log.done_at[token] = float(time)
            case ["carried", token, *tokens]:
                log.carried[token] = tokens
            case ["asked", token, label, instance]:
                log.answers.setdefault(token, []).append(Answer(label, instance))
            case ["overlap", instance]:
                log.overlapping_instances.append(instance)
    return log
