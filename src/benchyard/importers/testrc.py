"""AIStore's testrc. It is a bash script, of which assignments and here-documents are read, and all else is refused."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from benchyard.errors import InputError, Place, nearest, shorten, unknown
from benchyard.importers.draft import Draft, read_source

Line = tuple[Place, str]
Choice = TypeVar("Choice")
FIELDS = ("mode", "backend", "context", "datapath", "batchsize", "cast", "epochs", "iterations", "extra")
_MODES = {"training": ("training",), "inference": ("inference",), "both": ("training", "inference")}
_PLACEMENTS = {"widthfirst": "spread", "depthfirst": "pack"}
_ASSIGNMENT = re.compile(r"(?:(?:declare|typeset|export|readonly)\s+(?:-\w+\s+)*)?([A-Za-z_]\w*)\s*(\+?)=\s*(.*)")
_HERE = re.compile(r""""?\$\(\s*cat\s*<<-?\s*["'\\]?(\w+)["']?\s*(?:#.*)?""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_SETTINGS = ("worlds", "fillorder", "testloaders")
_MAX_LINE = 10_000
_NO_CODE = "The file is not run, so write the value itself."


@dataclass(frozen=True)
class LoaderTest:
    """One line of a set."""

    place: Place
    modes: tuple[str, ...]
    backend: str
    datapath: str
    extra: str | None
    batchsize: int
    cast: str
    epochs: int
    iterations: int


@dataclass(frozen=True)
class LoaderTestSet:
    """A named set of tests, with the settings that they share."""

    name: str
    worlds: list[tuple[int, int]]  # nodes, and GPUs on each
    placement: str
    testloaders: bool
    tests: list[LoaderTest]


def read(draft: Draft) -> list[LoaderTestSet]:
    """The enabled sets that have tests. As for the script, a mistake inside another set does not matter."""
    file = _Testrc(draft)
    if not file.enabled:
        advice = 'Name some, as in enabled_sets=("rn50_red").'
        raise InputError(f"no set is enabled. {advice}", Place(str(draft.source)))
    sets: dict[str, LoaderTestSet] = {}
    for place, name in file.enabled:
        if name.lower() not in file.bodies:
            raise InputError(unknown("set", name, file.bodies), place)
        if name.lower() in sets:
            draft.note(f"{name} is enabled twice, and counts once. To measure it again, add `repeat`.", place)
        else:
            sets[name.lower()] = file.read_set(name.lower())
    if idle := [name for name in file.bodies if name not in sets or not sets[name].tests]:
        draft.note(f"left out, since they are not enabled or have no test: {shorten(', '.join(idle), 300)}.")
    if not any(test_set.tests for test_set in sets.values()):
        raise InputError("the enabled sets have no test. Give a line a mode other than -.", file.enabled[0][0])
    return [test_set for test_set in sets.values() if test_set.tests]


class _Testrc:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self.enabled: list[Line] = []
        self.bodies: dict[str, tuple[str, Place, list[Line]]] = {}
        self._variables: dict[str, Line] = {}
        numbered = enumerate(map(str.strip, read_source(draft.source).replace("\xa0", " ").split("\n")), 1)
        lines = ((Place(str(draft.source), at), text) for at, text in numbered if text and not text.startswith("#"))
        for place, text in lines:
            if not (match := _ASSIGNMENT.fullmatch(text)):
                advice = "The file is not run, so keep only `enabled_sets`, the sets and comments."
                raise InputError(f"`{shorten(text)}` is not an assignment. {advice}", place)
            name, appends, value = match.groups()
            if name.lower() == "enabled_sets":
                if not appends:
                    self.enabled = []
                self.enabled += self._array(place, value, lines)
            elif appends:
                raise InputError(f"only enabled_sets can be added to. Give {name} its whole value at once.", place)
            elif here := _HERE.fullmatch(value):
                if name.lower() in self.bodies:
                    draft.note(f"this {name} replaces the one on line {self.bodies[name.lower()][1].line}.", place)
                self.bodies[name.lower()] = (name, place, _body(place, here[1], lines))
            else:
                self._variables[name.lower()] = (place, self._value(place, value))

    def _array(self, start: Place, text: str, lines: Iterator[Line]) -> list[Line]:
        if not text.startswith("("):
            return [(start, name) for words in self._words(start, text) for name in words.split()]
        names: list[Line] = []
        place = start
        text = text[1:]
        while "=" not in (text := re.sub(r"(^|\s)#.*", "", text)):
            inside, closed, after = text.partition(")")
            names += [(place, name) for name in self._words(place, inside.replace(",", " ").rstrip("\\"))]
            if after.strip("; \t"):
                raise InputError(f"`{shorten(after.strip())}` follows the list of sets. Remove it.", place)
            if closed:
                return names
            place, text = next(lines, (start, "="))
        raise InputError("this list is never closed. End it with a ) on a line of its own.", start)

    def _words(self, place: Place, text: str) -> list[str]:
        def fill(match: re.Match[str]) -> str:
            if (name := (match[1] or match[2]).lower()) not in self._variables:
                raise InputError(f"{match[0]} is not set in this file. {_NO_CODE}", place)
            return self._variables[name][1]

        text = re.sub(r"(^|\s)#.*", "", text.replace('\\"', '"'))
        if re.search(r"[`$]", _VARIABLE.sub("", text)):
            raise InputError(f"`{shorten(text)}` needs a shell to work it out. {_NO_CODE}", place)
        if not text.replace("\t", " ").isprintable():
            raise InputError(f"{shorten(text)!a} has a character that does not show. Remove it.", place)
        if re.search("[\u2018\u2019\u201c\u201d]", text):
            raise InputError('this line has curly quotes. Type " in their place.', place)
        if len(text) + sum(len(fill(match)) for match in _VARIABLE.finditer(text)) > _MAX_LINE:
            raise InputError(f"this line is longer than the limit of {_MAX_LINE:,} characters.", place)
        try:
            return [_VARIABLE.sub(fill, each) for each in shlex.split(text)]
        except ValueError:
            raise InputError("a quote on this line is never closed. Close it.", place) from None

    def _value(self, place: Place, text: str) -> str:
        return " ".join(self._words(place, text.removesuffix(";")))

    def read_set(self, key: str) -> LoaderTestSet:
        name, start, body = self.bodies[key]
        # The script resets these two before each set, and lets a set see any other variable of the file.
        config = {
            variable.removeprefix("config_"): value
            for variable, value in self._variables.items()
            if variable.startswith("config_") and variable not in ("config_worlds", "config_fillorder")
        }
        tests: dict[LoaderTest, LoaderTest] = {}
        for place, text in body:
            if match := _ASSIGNMENT.fullmatch(text):
                if tests:
                    raise InputError("a setting follows the set's first test. Move it up, or into a new set.", place)
                if not match[1].lower().startswith("config_") or match[2]:
                    raise InputError(f"a setting is written config_NAME=VALUE, not `{shorten(text)}`.", place)
                config[match[1].lower().removeprefix("config_")] = (place, self._value(place, match[3]))
            elif text.split()[0] != "-":
                test = _test(place, self._words(place, text), config)
                settings = replace(test, place=start)  # all but its line
                earlier = tests.setdefault(settings, test)
                if earlier is not test:
                    self._draft.note(f"this test is on line {earlier.place.line} too, and counts once.", place)
        if tests and "worlds" not in config:
            raise InputError(f"the set {name} has no worlds. Begin it with a line like config_worlds=1x1,2x8.", start)
        for setting, (place, _) in config.items():
            if setting not in _SETTINGS and (meant := nearest(setting, _SETTINGS, 0.8)):
                self._draft.note(f"config_{setting} has no effect. Did you mean config_{meant}?", place)
        return LoaderTestSet(
            name,
            _worlds(*config["worlds"]) if tests else [],
            _choose("fill order", *config.get("fillorder", (start, "widthfirst")), _PLACEMENTS),
            _choose("value", *config.get("testloaders", (start, "false")), {"true": True, "false": False}),
            list(tests.values()),
        )


def _body(start: Place, marker: str, lines: Iterator[Line]) -> list[Line]:
    body: list[Line] = []
    for place, text in lines:
        if re.fullmatch(rf'{marker}\s*\)\s*"?', text, re.IGNORECASE):
            return body
        if text.lower() == marker.lower():
            if not re.fullmatch(r'\)\s*"?\s*(#.*)?', next(lines, (place, ""))[1]):
                raise InputError(f'the line after {marker} must be )" to close the set.', place)
            return body
        if "<<" in text:
            break
        body.append((place, text))
    raise InputError(f"this set never ends. Put {marker} on a line of its own after its last test.", start)


def _choose(kind: str, place: Place, given: str, choices: dict[str, Choice]) -> Choice:
    if given.lower() not in choices:
        raise InputError(unknown(kind, given, choices), place)
    return choices[given.lower()]


def _worlds(place: Place, text: str) -> list[tuple[int, int]]:
    worlds = []
    for world in re.findall(r"[^\s,;]+", re.sub(r" ?([xX\xd7]) ?", r"\1", text)) or [""]:
        if not (match := re.fullmatch(r"0*([1-9][0-9]{0,5})[xX\xd7]0*([1-9][0-9]{0,5})", world)):
            raise InputError(f'"{shorten(world)}" is not a world. Write NODESxGPUS, as in 1x8,2x8.', place)
        worlds.append((int(match[1]), int(match[2])))
    if len(set(worlds)) < len(worlds):
        raise InputError("a world is listed twice. Keep one; to measure it again, the campaign has `repeat`.", place)
    return worlds


def _test(place: Place, words: list[str], config: dict[str, Line]) -> LoaderTest:
    if len(words) != len(FIELDS):
        raise InputError(f"this test has {len(words)} fields, not {len(FIELDS)}: {' '.join(FIELDS)}.", place)
    given = dict(zip(FIELDS, words, strict=True))

    def named(field: str) -> str | None:
        if (name := given[field].lower()) != "-" and name not in config:
            raise InputError(f"{field}: {unknown('name', given[field], config)} It needs a line config_{name}=.", place)
        return None if name == "-" else config[name][1]

    def number(field: str, least: int) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", given[field]) or int(given[field]) < least:
            raise InputError(f'{field} must be a whole number, {least} or more, not "{shorten(given[field])}".', place)
        return int(given[field])

    backend = given["backend"].lower()
    datapath = given["datapath"]
    context = named("context")
    if "webdataset" in backend:
        if context is None:
            raise InputError(f"{backend} needs a context: the name of a setting with the gateway's address.", place)
        datapath = f"{context}/v1/objects/{datapath}"
    cast = _choose("cast", place, given["cast"], {cast: cast for cast in ("fp16", "amp", "fp32", "none")})
    modes = _choose("mode", place, given["mode"], _MODES)
    batchsize = number("batchsize", 1)
    epochs = number("epochs", 1)
    iterations = number("iterations", 0)
    return LoaderTest(place, modes, backend, datapath, named("extra"), batchsize, cast, epochs, iterations)
