"""The public names that a provider's package imports. docs/reference/plugins.md shows how they are used."""

from benchyard.campaign.field_types import Fixed, ListOf
from benchyard.campaign.site_keys import DURATION, FLAG, NUMBER, TEXT, WORDS, Key
from benchyard.model.host_states import HostState
from benchyard.model.site import SettingError, Site
from benchyard.providers.abilities import (
    Accounting,
    Arrays,
    Attachable,
    Dependencies,
    EndReports,
    Enterable,
    Inventory,
    NamedHosts,
    ReadsScripts,
    SelfCheck,
    SubmitLimits,
    WalltimeLimits,
)
from benchyard.providers.base import (
    Allocation,
    ArrayLimitError,
    BatchScheduler,
    Job,
    JobEnvironment,
    JobRequest,
    NodeSize,
    PartVariable,
    QueueFullError,
    SchedulerUnreachableError,
    State,
    Submission,
    SubmitRejectedError,
    TooBigError,
    Verdict,
    refuse_options,
)
from benchyard.providers.commands import CommandScheduler
from benchyard.providers.directives.request import Directive, Effect, ScriptRequest
from benchyard.providers.directives.syntax import ScriptSyntax, one_dash_options
from benchyard.providers.front_end import Command, CommandResult, FrontEnd
from benchyard.providers.settings import SchedulerSettings
from benchyard.text.quantities import clock_s

__all__ = [
    "DURATION",
    "FLAG",
    "NUMBER",
    "TEXT",
    "WORDS",
    "Accounting",
    "Allocation",
    "ArrayLimitError",
    "Arrays",
    "Attachable",
    "BatchScheduler",
    "Command",
    "CommandResult",
    "CommandScheduler",
    "Dependencies",
    "Directive",
    "Effect",
    "EndReports",
    "Enterable",
    "Fixed",
    "FrontEnd",
    "HostState",
    "Inventory",
    "Job",
    "JobEnvironment",
    "JobRequest",
    "Key",
    "ListOf",
    "NamedHosts",
    "NodeSize",
    "PartVariable",
    "QueueFullError",
    "ReadsScripts",
    "SchedulerSettings",
    "SchedulerUnreachableError",
    "ScriptRequest",
    "ScriptSyntax",
    "SelfCheck",
    "SettingError",
    "Site",
    "State",
    "Submission",
    "SubmitLimits",
    "SubmitRejectedError",
    "TooBigError",
    "Verdict",
    "WalltimeLimits",
    "clock_s",
    "one_dash_options",
    "refuse_options",
]
