"""How a provider describes a key of its sites, and what reading a campaign needs to know of the providers."""

import contextlib
import functools
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from benchyard.campaign import keys
from benchyard.campaign.batch_scripts import BatchScript, ScriptDemands
from benchyard.campaign.field_types import Either, FieldType, Fixed, ListOf, Record, Schema
from benchyard.errors import InputError, Place
from benchyard.model.plan import Resources
from benchyard.model.site import POOL, Site, SiteSettings
from benchyard.text import quantities

TEXT = Fixed()
FLAG = Fixed(quantities.boolean, {"type": ["boolean", "string"]})
NUMBER = Fixed(quantities.count(1, 1_000_000), {"type": ["integer", "string"], "minimum": 1})
DURATION = Fixed(quantities.duration)
WORDS = Either(Fixed(keys.split_words), ListOf(Fixed()))


@dataclass(frozen=True)
class Key:
    """Describes a key of a site. It annotates a field of the provider's settings:

    server: Annotated[str | None, Key(TEXT, "The server to submit to.", stored_as="server")] = None
    """

    # Checks the value, with its line in any error, and gives the key's part of the JSON Schema.
    type: FieldType
    help: str
    # Makes the field's value of what `type` has read. Raises ValueError with advice.
    convert: Callable[[Any], Any] | None = None
    # The name under which the journal stores it. That is for keys without which the site's jobs could not be watched
    # and cancelled, once the campaign file has changed or is gone.
    stored_as: str | None = None
    # Whether jobs that were submitted under another value must get no more work.
    affects_jobs: bool = True
    # Whether it chooses the kind of machine, so that results from under another value are out of date.
    chooses_hosts: bool = False
    # Added to the refusal, where the key is given to another batch scheduler.
    advice_elsewhere: str = ""


@dataclass(frozen=True)
class TaskOnSite:
    """The settings of a task at one point, for a provider to refuse what its site cannot do."""

    order: Mapping[str, Any]  # by the keys of the campaign file, expanded
    resources: Resources
    params: Collection[object]  # the values by which the point's rows are labelled
    place: Place
    key_places: Mapping[str, Place]


class ProviderRegistry(Protocol):
    """The installed providers. `benchyard.providers.registry` is the one implementation."""

    def names(self) -> list[str]:
        """Of all providers. It is slow, so it is for messages and the schema."""

    def settings_type(self, name: str) -> type[SiteSettings]:
        """Raises KeyError if there is no such provider, and InputError if it cannot be loaded."""

    def site_keys(self, name: str) -> Mapping[str, Key]:
        """All that a site of this provider may have, besides `provider` and `vars`."""

    def in_job(self, site: Site, job: str) -> Site:
        """The site as SITE@JOB means it. Raises ValueError with advice."""

    def check_task(self, site: Site, task: TaskOnSite) -> None:
        """Raises InputError if the site, or a site of the pool, cannot run the task as it is written."""

    def list_hosts(self, site: Site, resources: Resources, earlier: Sequence[str]) -> list[str]:
        """The values of a host parameter. Raises ValueError with advice, or SiteError if the site does not answer."""

    def check_pinned(self, site: Site, hosts: Collection[str], total: int) -> None:
        """Raises ValueError if runs cannot be pinned to these hosts, which are some of `total` on the site."""

    def batch_lines(self, text: str) -> list[str]:
        """The parts of a text that make it worth a `read_script`. It is quick, and may find too many."""

    def directive_prefixes(self) -> dict[str, bool]:
        """A pattern for the start of each scheduler's directives, and whether those count after the first command."""

    def read_script(self, script: BatchScript, site: Site | None, order: Mapping[str, Any]) -> ScriptDemands:
        """Raises InputError, with the script's line, for what does not fit the task's expanded settings or the site."""

    def check_waits(self, command: Sequence[str], place: Place) -> None:
        """Raises InputError for a command that queues a job and returns at once."""


POOL_KEYS = {"sites": Key(ListOf(Fixed(keys.title)), "For a pool: the sites in it.")}


@functools.cache
def keys_of(settings_type: type[SiteSettings]) -> dict[str, Key]:
    """The fields that are annotated with a Key, by name."""
    found = {}
    for name, hint in typing.get_type_hints(settings_type, include_extras=True).items():
        for annotation in getattr(hint, "__metadata__", ()):
            if isinstance(annotation, Key):
                found[name] = annotation
    return found


def site_record(own_keys: Mapping[str, Key], provider_help: str = "") -> Record:
    """Reads a site that has these keys."""
    fields: dict[str, tuple[FieldType, str]] = {
        "provider": (TEXT, provider_help),
        "vars": (keys.VARS, "Values for placeholders, which replace a task's vars of the same name."),
    }
    for name, key in own_keys.items():
        fields[name] = (key.type, key.help)
    return Record(fields)


def keys_by_provider(providers: ProviderRegistry) -> dict[str, Mapping[str, Key]]:
    """It loads them all. A broken plug-in is left out: it is reported only to those who use it."""
    tables: dict[str, Mapping[str, Key]] = {}
    for name in providers.names():
        with contextlib.suppress(InputError):
            tables[name] = providers.site_keys(name)
    tables[POOL] = POOL_KEYS
    return tables


def first_of_each(tables: Iterable[Mapping[str, Key]]) -> dict[str, Key]:
    """Where several providers have a key, the first one's description stands for all."""
    merged: dict[str, Key] = {}
    for table in tables:
        for name, key in table.items():
            merged.setdefault(name, key)
    return merged


def site_schema(providers: ProviderRegistry) -> Schema:
    """The JSON Schema of a site of any installed provider."""
    by_provider = keys_by_provider(providers)
    names = [name for name in by_provider if name != POOL]
    tables = list(by_provider.values())
    schema = site_record(first_of_each(tables), f"What obtains the hosts: {', '.join(names)} or {POOL}.").schema()
    for name, described in schema["properties"].items():
        forms: list[Schema] = []
        for table in tables:
            if name in table and table[name].type.schema() not in forms:
                forms.append(table[name].type.schema())
        if len(forms) > 1:  # two providers use one name for different things
            schema["properties"][name] = {"anyOf": forms, "description": described["description"]}
    return schema
