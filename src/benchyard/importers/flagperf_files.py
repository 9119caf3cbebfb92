"""FlagPerf's host.yaml, and the case_config.yaml files of its tree."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchyard.campaign import document
from benchyard.campaign.document import ListNode, MapNode, Node, ScalarNode
from benchyard.campaign.field_types import checked, expect
from benchyard.errors import InputError, Place, nearest, shorten
from benchyard.importers.draft import MAX_SOURCE_BYTES, Draft, quoted, read_source
from benchyard.text import hostlist, quantities, values

_FORM = "op:dtype:spectflops:oplib:chip"
_BASE_FORM = "benchmark or benchmark:chip"
_BASE_KEY = "BENCHMARKS_OR_TOOLKITS"  # only the host.yaml of base/ has it
_USED = ("FLAGPERF_PATH", "VENDOR", "HOSTS", "SSH_PORT", "SHM_SIZE", "ACCE_CONTAINER_OPT", "CLEAR_CACHES", "CASES")
_USED_BY_BASE = (*_USED, _BASE_KEY, "NPROC_PER_NODE")
_UNUSED = {
    **dict.fromkeys(("FLAGPERF_LOG_PATH", "FLAGPERF_LOG_LEVEL"), "logs are kept with each run, in the results folder"),
    **dict.fromkeys(
        ("NPROC_PER_NODE", "MASTER_PORT"), "an operator benchmark is one process, and monitors see every chip"
    ),
    **dict.fromkeys(
        ("HOSTS_PORTS", "PIP_SOURCE", "ACCE_VISIBLE_DEVICE_ENV_NAME", "DEVICE"),
        "FlagPerf ignores them too",
    ),
}
_UNUSED_BY_BASE = _UNUSED | {"MASTER_PORT": "each run gets a port that is free"}


class Case(NamedTuple):
    """One entry of CASES."""

    op: str
    dtype: str
    spectflops: str
    oplib: str
    chip: str
    image: str


class BaseCase(NamedTuple):
    """One entry of CASES in base/."""

    benchmark: str
    chip: str | None
    image: str


@dataclass(frozen=True)
class BaseSuite:
    """What only the host.yaml of base/ says."""

    are_toolkits: bool  # the vendor's own programs, in place of those that use PyTorch
    processes: int  # on each host
    cases: list[BaseCase]


@dataclass(frozen=True)
class Config:
    """What a host.yaml says."""

    root: str
    vendor: str
    hosts: list[str]
    port: int
    shm: str | None
    options: list[str]
    clear_caches: bool
    device: str | None
    cases: list[Case]  # of operators
    base: BaseSuite | None


def read_host(draft: Draft) -> Config:
    _refuse_training(draft.source)
    top = _table(draft.source)
    given: dict[str, Node] = {}
    for key, node in top.entries.items():
        if key.upper() in given:
            raise InputError(f"{key.upper()} is given twice. Keep one.", top.keys[key])
        given[key.upper()] = node
    given = {key: node for key, node in given.items() if not (isinstance(node, ScalarNode) and node.is_null)}
    is_base = _BASE_KEY in given
    used, unused = (_USED_BY_BASE, _UNUSED_BY_BASE) if is_base else (_USED, _UNUSED)
    required = ["FLAGPERF_PATH", "VENDOR", "HOSTS", "CASES"]
    if is_base:
        required.append("NPROC_PER_NODE")
    for key in required:
        if key not in given:
            slip = nearest(key, [other for other in top.entries if other.upper() not in (*used, *unused)], 0.75)
            sample = f"{'base' if is_base else 'operation'}/configs/host.yaml"
            advice = f'Is "{slip}" meant to be it?' if slip else f"Add it, as in FlagPerf's {sample}."
            raise InputError(f"there is no {key}. {advice}", top.keys[slip] if slip else Place(str(draft.source)))

    def get(key: str, convert: Any, default: Any = None) -> Any:
        if key not in given:
            return default
        return checked(convert, expect(given[key], ScalarNode, key).text.strip(), given[key].place)

    vendor = get("VENDOR", _name).lower()
    cases = expect(given["CASES"], MapNode, "CASES")
    base = None
    if is_base:
        processes = get("NPROC_PER_NODE", quantities.count(1, 1024))
        base = BaseSuite(get(_BASE_KEY, _are_toolkits), processes, _base_cases(draft, cases))
    config = Config(
        root=get("FLAGPERF_PATH", _root),
        vendor=vendor,
        hosts=_hosts(given["HOSTS"]),
        port=get("SSH_PORT", quantities.count(1, 65535), 22),
        shm=get("SHM_SIZE", _shm),
        options=get("ACCE_CONTAINER_OPT", _words, []),
        clear_caches=get("CLEAR_CACHES", quantities.boolean, False),
        device=get("DEVICE", str) if vendor == "iluvatar" and not is_base else None,
        cases=[] if is_base else _cases(draft, cases),
        base=base,
    )
    reasons: dict[str, list[str]] = {}
    for key in top.entries:
        if key.upper() in used or (key.upper() == "DEVICE" and config.device):
            continue
        if key.upper() in unused:
            reasons.setdefault(unused[key.upper()], []).append(key.upper())
        else:
            note = f"{shorten(key)} is not known, and is left out."
            if meant := nearest(key, used, 0.75):
                note += f" Did you mean {meant}?"
            draft.note(note, top.keys[key])
    for reason, names in reasons.items():
        draft.note(f"left out {', '.join(names)}: {reason}.")
    return config


def _refuse_training(path: Path) -> None:
    text = read_source(path)
    if re.search(r"(?m)^(VENDOR|CASES|FLAGPERF_PATH|HOSTS) *=", text) or path.suffix == ".py":
        raise InputError(
            "this is Python, like the test_conf.py of FlagPerf's training benchmarks, which cannot be imported. "
            "Give the configs/host.yaml of operation/ or base/. For a training case, write a campaign that starts it "
            "with `launch: per-node`.",
            Place(str(path)),
        )


def _table(path: Path) -> MapNode:
    data = document.read_bytes(path, MAX_SOURCE_BYTES)
    node = document.parse(data, str(path)) or MapNode(Place(str(path)), {}, {})
    if not isinstance(node, MapNode):
        raise InputError("this is not a FlagPerf configuration, which has lines like KEY: VALUE.", node.place)
    return node


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", text, re.ASCII):
        raise ValueError(f'"{shorten(text)}" cannot be a name in FlagPerf\'s tree. Use letters, digits and ._+-.')
    return text


def _are_toolkits(text: str) -> bool:
    if text.upper() not in ("BENCHMARK", "TOOLKIT"):
        raise ValueError(f'"{shorten(text)}" is neither BENCHMARK nor TOOLKIT. Choose one.')
    return text.upper() == "TOOLKIT"


def _root(text: str) -> str:
    if not text.startswith("/") or ":" in text or not text.isprintable() or not text.strip("/"):
        raise ValueError(f'"{shorten(text)}" cannot be mounted. Give the whole path of a folder, with no colon.')
    return text.rstrip("/")


def _shm(text: str) -> str | None:
    return text.replace(" ", "") if quantities.size(text) else None


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError("a quote inside these options is never closed. Close it.") from None


def _hosts(node: Node) -> list[str]:
    items: list[ScalarNode] = [expect(item, ScalarNode, "HOSTS") for item in document.items_of(node)]
    for item in items:
        if "[" not in item.text:  # ranges are expanded once, under one limit
            checked(hostlist.expand, [item.text], item.place)
    hosts: list[str] = checked(hostlist.expand, [item.text for item in items], node.place)
    return hosts


def _cases(draft: Draft, table: MapNode) -> list[Case]:
    cases: dict[Case, Place] = {}
    for key, node in table.entries.items():
        place = table.keys[key]
        fields = [field.strip() for field in key.split(":")]
        if len(fields) != 5:
            advice = f'as in "mm:FP16:312:nativetorch:A100_40_SXM". A file of base/ needs its {_BASE_KEY}.'
            raise InputError(f'the case "{shorten(key)}" is not {_FORM}, {advice}', place)
        op, dtype, peak, oplib, chip = (checked(_name, field, place) for field in fields)
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9})?", peak) or not float(peak):
            raise InputError(f'"{peak}" is not the chip\'s rated TFLOPS. A case is written {_FORM}.', place)
        if oplib.lower() not in ("nativetorch", "flaggems"):
            draft.note(f'FlagPerf\'s benchmarks take "{oplib}" for nativetorch, as they do all but flaggems.', place)
        case = Case(op, dtype.upper(), peak, oplib.lower(), chip, _image(node, key, place))
        if cases.setdefault(case, place) != place:
            draft.note(f"this case is on line {cases[case].line} too, and counts once.", place)
    if not cases:
        raise InputError(f"there is no case. Add one, as {_FORM} and its image.", table.place)
    return list(cases)


def _base_cases(draft: Draft, table: MapNode) -> list[BaseCase]:
    cases: dict[BaseCase, Place] = {}
    for key, node in table.entries.items():
        place = table.keys[key]
        benchmark, *chips = (checked(_name, field.strip(), place) for field in key.split(":"))
        if len(chips) > 1:
            raise InputError(f'the case "{shorten(key)}" is not {_BASE_FORM}, as in "computation-FP32:A100".', place)
        case = BaseCase(benchmark, chips[0] if chips else None, _image(node, key, place))
        if cases.setdefault(case, place) != place:
            draft.note(f"this case is on line {cases[case].line} too, and counts once.", place)
    if not cases:
        raise InputError(f"there is no case. Add one, as {_BASE_FORM} and its image.", table.place)
    return list(cases)


def _image(node: Node, key: str, place: Place) -> str:
    if isinstance(node, ScalarNode) and node.is_null:
        raise InputError("this case names no image. Add that of a folder in vendors/, such as ngctorch2403.", place)
    image: ScalarNode = expect(node, ScalarNode, key)
    name: str = checked(_name, image.text.strip(), image.place)
    return name


def read_sizes(path: Path) -> dict[str, str]:
    """Each setting of a case_config.yaml, as YAML that gives the benchmark the same value."""
    table = _table(path)
    for key in table.entries:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,79}", key):
            raise InputError(f'"{shorten(key)}" cannot be a setting. Use letters, digits and _.', table.keys[key])
    return {key: _flow(node) for key, node in table.entries.items()}


def _flow(node: Node) -> str:
    if isinstance(node, ListNode):
        return f"[{', '.join(map(_flow, node.items))}]"
    if isinstance(node, MapNode):
        return f"{{{', '.join(f'{quoted(key)}: {_flow(item)}' for key, item in node.entries.items())}}}"
    if node.is_null:
        return "null"
    bare = node.plain and (not isinstance(values.read(node.text), str) or re.fullmatch(r"\w[\w.+-]*", node.text))
    return node.text if bare else quoted(node.text)
