"""FlagPerf's operator and base benchmarks: their cases as a sweep, and their runners' work as a campaign's keys."""

import re
from collections.abc import Mapping
from pathlib import Path

from benchyard.campaign import keys
from benchyard.importers.draft import Draft, comment, entry, inert, listing, quoted, setting, union, word
from benchyard.importers.flagperf_files import BaseSuite, Case, Config, read_host, read_sizes
from benchyard.text import values

_TOGETHER = (("op",), ("dtype", "spectflops"), ("oplib",), ("chip", "image"))
_Block = tuple[tuple[tuple[str, ...], ...], ...]  # for each of _TOGETHER, its rows
_TAKEN = keys.RESERVED | {*Case._fields, "root", "vendor", "chip_dir", "sizes", "benchmark", "processes", "variant"}
_OPTIONS = [
    *("--user=root", "--privileged", "--uts=host", "--security-opt=seccomp=unconfined"),
    *("--ulimit=memlock=-1", "--ulimit=stack=67108864"),
]
_ACTIVATE = """\
activate: |
  if [ -f ${{ chip_dir }}/requirements.txt ]; then pip install -r ${{ chip_dir }}/requirements.txt; fi
  if [ -f ${{ chip_dir }}/env.sh ]; then . ${{ chip_dir }}/env.sh; fi
"""
_RUN = """\
run: >
  python3 ${{ root }}/benchmarks/${{ op }}/main.py --vendor=${{ vendor }} --case_name=${{ op }}
  --dataformat=${{ dtype }} --spectflops=${{ spectflops }} --oplib=${{ oplib }} --chip=${{ chip }}
"""
_BASE_RUN = """\
run: >
  torchrun --nproc_per_node=${{ processes }} --nnodes=$NNODES --node_rank=$NODE_RANK
  --master_addr=$MASTER_ADDR --master_port=$MASTER_PORT
  ${{ root }}/benchmarks/${{ benchmark }}/main.py --vendor=${{ variant }} --node_size=${{ processes }}
"""
_TOOLKIT_RUN = """\
run: NODERANK=$NODE_RANK bash main.sh
workdir: ${{ root }}/toolkits/${{ benchmark }}/${{ variant }}
"""
_READING = """\
parsers: [flagperf]
monitors: [{cpu: {every: 5s}}, {memory: {every: 5s}}, {gpu: {every: 5s}}, {power: {source: ipmi, every: 5s}}]
"""
_OWN_SIZES = """\
# A benchmark reads its sizes from the folder that it starts in, so each run gets those below in its own.
workdir: ${{ run.dir }}
setup: |
  mkdir -p ${{ vendor }}/${{ chip }}
  echo {} > ${{ vendor }}/${{ chip }}/case_config.yaml
  printf '%s\\n' ${{ sizes }} > case_config.yaml
"""
# Hosts that share run.dir write the same files at the same time, so each moves a whole one into place.
_OWN_BASE_SIZES = """\
# A benchmark reads its sizes from the folder that it starts in, so each run gets those below in its own.
workdir: ${{ run.dir }}
setup: |
  mkdir -p ${{ variant }}
  echo {} > sizes.$NODE_RANK; mv sizes.$NODE_RANK ${{ variant }}/case_config.yaml
  printf '%s\\n' ${{ sizes }} > sizes.$NODE_RANK; mv sizes.$NODE_RANK case_config.yaml
"""
# What FlagPerf takes for a case that names no chip.
_DEFAULT_CHIP = "A100"


def convert(draft: Draft) -> None:
    config = read_host(draft)
    if config.base:
        _convert_base(draft, config, config.base)
    else:
        _convert_operators(draft, config)
    _add_site(draft, config)


def _convert_operators(draft: Draft, config: Config) -> None:
    chips: dict[str, dict[str | None, str]] = {}
    for case in config.cases:
        chips.setdefault(case.op, {})[case.chip] = f"{config.vendor}/{case.chip}"
    overrides = _overrides(draft, "op", chips)
    draft.add(f"# FlagPerf's operator benchmarks, from {comment(draft.source.name)}.", "params:")
    draft.add(*union(_products(config.cases), 2), "vars:")
    draft.add(f"  vendor: {word(config.vendor)}", f"  root: {setting(config.root)}  # FlagPerf's tree on every host")
    draft.add("  chip_dir: ${{ root }}/benchmarks/${{ op }}/${{ vendor }}/${{ chip }}", "")
    _add_container(draft, config, "operation", [case.image for case in config.cases])
    variables = ["HOME: /root"]
    if config.device is not None:
        variables.append(f"CUDA_VISIBLE_DEVICES: {setting(config.device)}")
    draft.add(f"env: {{{', '.join(variables)}}}")
    _add_run(draft, config, _with_drivers(_RUN) if overrides else _RUN)
    if len(config.hosts) > 1:
        draft.add("resources: {nodes: all}  # every host runs every case, at the same time", "launch: per-node")
    if overrides:
        draft.add("", *_OWN_SIZES.splitlines(), *overrides)
    else:
        draft.add("workdir: ${{ root }}/benchmarks/${{ op }}")


def _convert_base(draft: Draft, config: Config, suite: BaseSuite) -> None:
    cases = [
        case._replace(chip=case.chip or _unnamed_chip(draft, config, suite, case.benchmark)) for case in suite.cases
    ]
    cases = list(dict.fromkeys(cases))
    chips: dict[str, dict[str | None, str]] = {}
    products = []
    for case in cases:
        chips.setdefault(case.benchmark, {})[case.chip] = "/".join(filter(None, [config.vendor, case.chip]))
        products.append([f"{name}: {word(value)}" for name, value in case._asdict().items() if value])
    overrides = [] if suite.are_toolkits else _overrides(draft, "benchmark", chips)
    draft.add(f"# FlagPerf's base benchmarks, from {comment(draft.source.name)}.", "params:", *union(products, 2))
    draft.add("vars:", f"  vendor: {word(config.vendor)}")
    draft.add(f"  root: {setting(config.root)}  # FlagPerf's tree on every host")
    if not suite.are_toolkits:
        draft.add(f"  processes: {suite.processes}  # on each host")
    if any(case.chip for case in cases):
        draft.add("  variant: ${{ vendor if chip is None else f'{vendor}/{chip}' }}")
    else:
        draft.add("  variant: ${{ vendor }}  # the folder with its own settings, such as nvidia or nvidia/A100")
    draft.add("  chip_dir: ${{ root }}/benchmarks/${{ benchmark }}/${{ variant }}", "")
    _add_container(draft, config, "base", [case.image for case in cases])
    draft.add("env: {HOME: /root}")
    if suite.are_toolkits:
        _add_run(draft, config, _TOOLKIT_RUN)
    else:
        _add_run(draft, config, _with_drivers(_BASE_RUN) if overrides else _BASE_RUN)
    draft.add("resources: {nodes: all}  # each case spans all the hosts", "launch: per-node")
    if overrides:
        draft.add("", *_OWN_BASE_SIZES.splitlines())
    elif not suite.are_toolkits:
        draft.add("workdir: ${{ root }}/benchmarks/${{ benchmark }}")
    if config.vendor == "metax" and any("TF32" in case.benchmark for case in cases):
        overrides = overrides or ["overrides:"]
        overrides += ["  - when: \"'TF32' in benchmark\"", "    env: {TORCH_ALLOW_TF32_CUBLAS_OVERRIDE: 1}"]
    draft.add(*overrides)
    if any(case.benchmark.endswith("interserver") for case in cases) and suite.are_toolkits:
        draft.note("a toolkit that spans hosts starts its own ssh between the containers. Check that it can.")


def _unnamed_chip(draft: Draft, config: Config, suite: BaseSuite, benchmark: str) -> str | None:
    """Older trees have a vendor's files in its own folder, with none for each chip."""
    folder, file = ("toolkits", "main.sh") if suite.are_toolkits else ("benchmarks", "case_config.yaml")
    of_vendor = f"{folder}/{benchmark}/{config.vendor}"
    if _beside(draft, f"{of_vendor}/{_DEFAULT_CHIP}/{file}"):
        return _DEFAULT_CHIP
    if _beside(draft, f"{of_vendor}/{file}"):
        return None
    draft.note(
        f"{benchmark} names no chip, so it gets {_DEFAULT_CHIP}, as in FlagPerf. If the hosts have {of_vendor}/{file} "
        "in place of that chip's folder, set the var `variant` to the vendor."
    )
    return _DEFAULT_CHIP


def _with_drivers(run: str) -> str:
    """The benchmarks look for their drivers in "..", and env.sh may have set a path of its own."""
    return run.replace("run: >\n", "run: >\n  PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}${{ root }}/benchmarks\n")


def _add_run(draft: Draft, config: Config, run: str) -> None:
    draft.add(*(_ACTIVATE + run + _READING).splitlines())
    if config.clear_caches:
        draft.add("tune: {drop_caches: true}")


def _add_site(draft: Draft, config: Config) -> None:
    draft.add("", "site: hosts", "sites:", "  hosts:", "    provider: ssh")
    draft.add(*listing("hosts", list(map(word, config.hosts)), 4))
    if config.port != 22:
        draft.add(f"    ssh_options: [-p, {config.port}]")
    reason = "to read IPMI, and to drop caches" if config.clear_caches else "to read IPMI"
    draft.add(f"    sudo: true  # {reason}")


def _products(cases: list[Case]) -> list[list[str]]:
    """Joins cases that differ in one respect only, respect by respect, so that a full grid becomes one product."""
    blocks: list[_Block] = [
        tuple((tuple(_level(case, name) for name in names),) for names in _TOGETHER) for case in cases
    ]
    for axis in reversed(range(len(_TOGETHER))):
        joined: dict[tuple[_Block, _Block], list[tuple[str, ...]]] = {}
        for block in blocks:
            joined.setdefault((block[:axis], block[axis + 1 :]), []).extend(block[axis])
        blocks = [(*before, tuple(rows), *after) for (before, after), rows in joined.items()]
    return [[line for pair in zip(_TOGETHER, block, strict=True) for line in entry(*pair)] for block in blocks]


def _level(case: Case, name: str) -> str:
    return case.spectflops if name == "spectflops" else word(getattr(case, name))


def _beside(draft: Draft, *tails: str) -> Path | None:
    """host.yaml lies in the tree's configs/, or has been copied to its top."""
    folder = draft.source.parent.resolve()
    for tail in tails:
        for top in (folder.parent, folder):
            if (top / tail).is_file():
                return top / tail
    return None


def _add_container(draft: Draft, config: Config, suite: str, used_images: list[str]) -> None:
    images = list(dict.fromkeys(used_images))
    files = [_beside(draft, f"vendors/{config.vendor}/{image}/Dockerfile") for image in images]
    mounts = ['"${{ root }}:${{ root }}"']
    draft.add("container:", "  engine: docker")
    dockerfile = files[0] if all(files) else None
    if dockerfile:
        folder = inert(draft.path(dockerfile.parents[2]))
        draft.add(f"  build: {quoted(folder + '/${{ vendor }}/${{ image }}')}")
        mounts.append('"${{ root }}/vendors/${{ vendor }}/${{ image }}:/workspace/docker_image"')
    else:
        draft.add(f"  image: flagperf-{suite}-" + "${{ vendor }}-${{ image }}:t_v0.1")
        missing = ", ".join(image for image, file in zip(images, files, strict=True) if not file)
        draft.note(
            f"found no Dockerfile for {missing} under vendors/{config.vendor}, so the hosts must have the images that "
            "FlagPerf built. To have them built, import the host.yaml that lies in FlagPerf's tree."
        )
    draft.add(*listing("mounts", mounts, 2))
    if config.shm and not re.search(r"--ipc[= ]host", " ".join(config.options)):
        draft.add(f"  shm: {word(config.shm)}")
    draft.add(*listing("options", [*_OPTIONS, *map(setting, config.options)], 2))
    if dockerfile:
        draft.add("host_setup: |", "  script=/workspace/docker_image/${{ image }}_install.sh")
        draft.add('  if [ -f "$script" ]; then cd /tmp; bash "$script"; fi')


def _overrides(draft: Draft, parameter: str, chips: Mapping[str, Mapping[str | None, str]]) -> list[str]:
    """The sizes of each benchmark, then those of its chips. None unless every benchmark's are found.

    `chips` has each benchmark's, with their folders in its own.
    """
    files = {op: _beside(draft, f"benchmarks/{op}/case_config.yaml", f"{op}/case_config.yaml") for op in chips}
    if missing := [op for op, file in files.items() if not file]:
        draft.note(
            f"found no case_config.yaml for {', '.join(missing)}, so all sizes are read from the tree on the hosts. "
            "After changing them there, run with --fresh."
        )
        return []
    lines = ["overrides:"]
    for op, file in files.items():
        assert file
        sizes = read_sizes(file)
        lines += _override(f"{parameter} == '{op}'", sizes, sizes)
        for chip, folder in chips[op].items():
            own = file.parent / folder / "case_config.yaml"
            if not own.is_file():
                draft.note(f"found no {op}/{folder}/case_config.yaml, so {chip or folder} gets the sizes of {op}.")
            elif changes := read_sizes(own):
                merged = sizes | changes
                when = f"{parameter} == '{op}'"
                if chip:
                    when += f" and chip == '{chip}'"
                elif any(chips[op]):
                    when += " and chip is None"
                lines += _override(when, changes, merged if merged.keys() - sizes else None)
    return lines


def _override(when: str, changes: dict[str, str], written: dict[str, str] | None) -> list[str]:
    def var(key: str) -> str:
        return f"case_{key}" if key in _TAKEN or key.startswith("case_") else key

    def value(text: str) -> str:
        return text if isinstance(values.read(text), int | float) else setting(text)

    items = [f"{var(key)}: {value(text)}" for key, text in changes.items()]
    if written is None:
        return [f"  - when: {when}", *listing("vars", items, 4, "{}")]
    lines = [f'"{key}: ${{{{ {var(key)} }}}}"' for key in written] or ['"{}"']
    return [f"  - when: {when}", "    vars:", *(" " * 6 + item for item in items), *listing("sizes", lines, 6)]
