"""The conf.xml of execo's paasage engine: how many instances of each type a simulated application gets."""

import glob
import math
import re
from dataclasses import dataclass
from xml.parsers import expat

from benchyard.campaign import keys
from benchyard.campaign.sweep import MAX_POINTS, check_width
from benchyard.errors import InputError, Place, shorten
from benchyard.importers.draft import Draft, comment, listing, quoted, read_source, setting

_UPLOADS = ("xml_gen_execo.py", "run_all_execo.py", "platform_aws.xml", "cloud_ec2.xml")
_SERVICES = ("webservice", "appsservice", "dbservice")
_QUANTITY = re.compile(r"\s*([0-9]{1,9})\s*(?:[-\u2013]\s*([0-9]{1,9})\s*)?")


@dataclass(frozen=True)
class Instance:
    """An <instance>: how many machines of one type a service may have."""

    type: str
    least: int
    most: int
    service: str
    place: Place


def convert(draft: Draft) -> None:
    instances = _read(draft)
    factors: dict[str, Instance] = {}
    for instance in instances:
        if earlier := factors.get(instance.type):
            shared = f"{instance.type} is on line {earlier.place.line} too. As in the engine, both get one quantity"
            draft.note(f"{shared}, from this line.", instance.place)
        factors[instance.type] = instance
        check_width(len(factors), instance.place)
    if math.prod(factor.most - factor.least + 1 for factor in factors.values()) > MAX_POINTS:
        advice = "Narrow some of the quantities."
        raise InputError(f"this gives more than the limit of {MAX_POINTS:,} points. {advice}", Place(str(draft.source)))
    names = _names(factors)
    draft.add(f"# A cloud application's simulation for each mix of instances, from {comment(draft.source.name)}.")
    draft.add("params:")
    for kind, factor in factors.items():
        levels = factor.least if factor.least == factor.most else f"{{from: {factor.least}, to: {factor.most}}}"
        draft.add(f"  {names[kind]}: {levels}")
        if "_" in kind:
            draft.note(f"the simulator's scripts cut names at each _, so they will not find {kind}.", factor.place)
    _suggest_where(draft, instances, factors, names)
    _add_work(draft, "".join(f"{kind}_${{{{ {name} }}}}_" for kind, name in names.items()))


def _read(draft: Draft) -> list[Instance]:
    name = str(draft.source)
    text = read_source(draft.source)
    # XML allows nothing before its declaration, but a pasted file often has a blank line there.
    above = text[: len(text) - len(text.lstrip())].count("\n")
    parser = expat.ParserCreate()
    found: list[Instance] = []
    services = [""]

    def place() -> Place:
        return Place(name, parser.CurrentLineNumber + above)

    def start(tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2].lower()
        services.append(tag if tag in _SERVICES else services[-1])
        given = {key.lower(): value for key, value in attributes.items()}
        if tag == "instance":
            found.append(_instance(given, services[-1], place()))
        elif "quantity" in given:
            draft.note(f"<{shorten(tag)}> has a quantity, but only those of <instance> are swept.", place())

    def refuse_entity(*declaration: object) -> None:
        raise InputError("entities are not expanded. Write their text where they are used.", place())

    parser.StartElementHandler = start
    parser.EntityDeclHandler = refuse_entity
    parser.EndElementHandler = lambda tag: services.pop()
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        problem = f"this is not well-formed XML: {expat.ErrorString(error.code)}. Check its quotes and closing tags."
        raise InputError(problem, Place(name, error.lineno + above, error.offset + 1)) from None
    if not found:
        raise InputError('there is nothing to sweep. Add <instance type="m1.small" quantity="1-3"/>.', Place(name))
    return found


def _instance(given: dict[str, str], service: str, place: Place) -> Instance:
    for attribute in ("type", "quantity"):
        if attribute not in given:
            raise InputError(f'this instance has no {attribute}. Write it like type="m1.small" quantity="1-3".', place)
    kind = given["type"].strip()
    match = _QUANTITY.fullmatch(given["quantity"])
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,79}", kind):
        raise InputError(f'"{shorten(kind)}" cannot be a type. It names files: use letters, digits, dots and -.', place)
    if not match:
        raise InputError(f'"{shorten(given["quantity"])}" is not a quantity. Write it like "2" or "1-3".', place)
    least = int(match[1])
    most = int(match[2] or match[1])
    if least > most:
        raise InputError(f'the quantity {least}-{most} runs backwards. Write it as "{most}-{least}".', place)
    return Instance(kind, least, most, service, place)


def _names(factors: dict[str, Instance]) -> dict[str, str]:
    names: dict[str, str] = {}
    for kind in factors:
        stem = re.sub(r"\W", "_", kind)
        if stem[0].isdigit() or stem in keys.RESERVED or stem in ("demo", "mix", "conf", "uploads"):
            stem = f"vm_{stem}"
        name = stem
        count = 1
        while name in names.values():
            count += 1
            name = f"{stem}_{count}"
        names[kind] = name
    return names


def _suggest_where(
    draft: Draft, instances: list[Instance], factors: dict[str, Instance], names: dict[str, str]
) -> None:
    tests = []
    for service in _SERVICES:
        kinds = dict.fromkeys(instance.type for instance in instances if instance.service == service)
        if kinds and not any(factors[kind].least for kind in kinds):
            tests.append(" + ".join(names[kind] for kind in kinds) + " > 0")
    if tests:
        draft.add("# The simulator refuses a service with no instance. To leave those points out:")
        draft.add(f"# where: {' and '.join(tests)}")
        draft.note("some points leave a service with no instance, and will fail. The campaign shows how to omit them.")


def _add_work(draft: Draft, mix: str) -> None:
    beside = [draft.source.parent / name for name in _UPLOADS]
    uploads = [draft.path(path) for path in (draft.source, *beside) if path.is_file()] if draft.source.is_file() else []
    draft.add(
        "vars:",
        "  demo: /home/Work/sgcbntier/paasage_demo  # the simulator's folder, in the image",
        f"  mix: {quoted(mix)}",
    )
    if uploads:
        conf, *others = uploads
        if others:
            draft.add(*listing("  uploads", [setting(path) for path in others]))
        draft.add(
            f"  conf: {setting(conf)}",
            *listing("inputs", [setting(glob.escape(path)) for path in uploads]),
            "host_setup: |",
            "  cp -- ${{ conf }} ${{ demo }}/conf.xml",
        )
        if others:
            draft.add("  cp -- ${{ uploads }} ${{ demo }}")
    draft.add(
        "workdir: ${{ demo }}",
        "setup: python xml_gen_execo.py --cb ${{ mix }}",
        "run: |",
        "  python run_all_execo.py --cb ${{ mix }}",
        "  mv csv/REQTASK_ntier_${{ mix }}.csv ${{ run.dir }}/requests.csv",
        "  test -s ${{ run.dir }}/requests.csv  # the script ignores the simulator's failures",
        "",
        "site: grid",
        "sites:",
        "  grid:  # for several Grid'5000 sites, give each an entry with its `login`, and join them in a pool",
        "    provider: oar",
        "    nodes: {min: 1, max: 200}",
        "    start: first",
        "    walltime: 5h",
        "    deploy: simulator.env",
        "    slots: cores",
    )
    if missing := [path.name for path in beside if not path.is_file()]:
        draft.note(f"not found beside the file, so the image must have them: {', '.join(missing)}.")
    draft.note(
        "the engine's own code names the image, and reserves on every Grid'5000 site. Set `deploy` to an image with "
        "the simulator and Python 3.8 or later, and add a `login` unless you run on the front end."
    )
