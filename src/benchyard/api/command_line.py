"""Campaigns and values that are typed on the command line: -c, -p and --set."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from benchyard.api.source import CampaignSource
from benchyard.campaign import definition, document
from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode
from benchyard.errors import InputError, Place, shorten

_PLACE = Place("-c")


def check_is_text(arguments: Iterable[str]) -> None:
    for argument in arguments:
        if not document.is_unicode(argument):
            raise InputError(f"the argument {argument!a} is not UTF-8 text.")


def assignments(option: str, texts: Sequence[str]) -> dict[str, Node]:
    """`n=1,2` lists values as they are written. After `n=[` or `n={` comes YAML, for ranges and for commas."""
    nodes: dict[str, Node] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        place = Place(f"{option} {shorten(text)}")
        if not name or not equals or not value:
            raise InputError(f"write it as {option} NAME=VALUE, with commas between several values.", place)
        if name in nodes:
            raise InputError(f'"{name}" is given twice. List its values once, with commas between them.', place)
        parsed = document.parse(value, place.source) if value.startswith(("[", "{")) else None
        nodes[name] = parsed or ListNode(place, [ScalarNode(place, item.strip()) for item in value.split(",")])
    return nodes


def from_commands(commands: Sequence[str], params: dict[str, Node], warmup: int | None) -> CampaignSource:
    """One task. Several commands are the values of a parameter, so that they are interleaved and compared as points."""
    settings: dict[str, Node] = {
        "name": ScalarNode(_PLACE, "commands"),
        "repeat": ScalarNode(_PLACE, "10"),
        "run": _text(commands[0]),
    }
    if warmup is not None:
        settings["warmup"] = ScalarNode(Place("--warmup"), str(warmup))
    if len(commands) > 1:
        if "command" in params:
            raise InputError('with several -c, the name "command" is taken. Choose another.', Place("-p"))
        names = _distinct_names(commands)
        params = {"command": ListNode(_PLACE, [_text(name) for name in names]), **params}
        overrides: list[Node] = []
        for name, command in zip(names, commands, strict=True):
            condition = f"command == {name!r}".replace("${{", "\\x24{{")  # a `when` may hold no placeholder
            overrides.append(_mapping(when=_text(condition), run=_text(command)))
        settings["overrides"] = ListNode(_PLACE, overrides)
    settings["params"] = MapNode(Place("-p"), params, {name: node.place for name, node in params.items()})
    return CampaignSource(definition.from_table(_mapping(**settings), Path.cwd()))


def _distinct_names(commands: Sequence[str]) -> list[str]:
    """The same command may be given twice, to see how large a difference chance alone makes."""
    names = []
    for position, command in enumerate(commands):
        earlier = commands[:position].count(command)
        names.append(f"{command} #{earlier + 1}" if earlier else command)
    return names


def _text(text: str) -> ScalarNode:
    return ScalarNode(_PLACE, text, plain=False)


def _mapping(**entries: Node) -> MapNode:
    return MapNode(_PLACE, entries, dict.fromkeys(entries, _PLACE))
