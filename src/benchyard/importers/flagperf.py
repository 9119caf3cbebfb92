"""FlagPerf's operator benchmarks: its cases as a sweep, and its runner's work as a campaign's keys."""

import re
from pathlib import Path

from benchyard.campaign import keys
from benchyard.importers.draft import Draft, comment, entry, inert, listing, quoted, setting, union, word
from benchyard.importers.flagperf_files import Case, Config, read_host, read_sizes
from benchyard.text import values

_TOGETHER = (("op",), ("dtype", "spectflops"), ("oplib",), ("chip", "image"))
_Block = tuple[tuple[tuple[str, ...], ...], ...]  # for each of _TOGETHER, its rows
_TAKEN = keys.RESERVED | {*Case._fields, "root", "vendor", "chip_dir", "sizes"}
_OPTIONS = [
    *("--user=root", "--privileged", "--uts=host", "--security-opt=seccomp=unconfined"),
    *("--ulimit=memlock=-1", "--ulimit=stack=67108864"),
]
_RUN = """\
activate: |
  if [ -f ${{ chip_dir }}/requirements.txt ]; then pip install -r ${{ chip_dir }}/requirements.txt; fi
  if [ -f ${{ chip_dir }}/env.sh ]; then . ${{ chip_dir }}/env.sh; fi
run: >
  python3 ${{ root }}/benchmarks/${{ op }}/main.py --vendor=${{ vendor }} --case_name=${{ op }}
  --dataformat=${{ dtype }} --spectflops=${{ spectflops }} --oplib=${{ oplib }} --chip=${{ chip }}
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


def convert(draft: Draft) -> None:
    config = read_host(draft)
    overrides = _overrides(draft, config)
    draft.add(f"# FlagPerf's operator benchmarks, from {comment(draft.source.name)}.", "params:")
    draft.add(*union(_products(config.cases), 2), "vars:")
    draft.add(f"  vendor: {word(config.vendor)}", f"  root: {setting(config.root)}  # FlagPerf's tree on every host")
    draft.add("  chip_dir: ${{ root }}/benchmarks/${{ op }}/${{ vendor }}/${{ chip }}", "")
    _add_container(draft, config)
    variables = ["HOME: /root"]
    if config.device is not None:
        variables.append(f"CUDA_VISIBLE_DEVICES: {setting(config.device)}")
    draft.add(f"env: {{{', '.join(variables)}}}")
    run = _RUN
    if overrides:
        # The benchmarks look for their drivers in "..", and env.sh may have set a path of its own.
        run = run.replace("run: >\n", "run: >\n  PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}${{ root }}/benchmarks\n")
    draft.add(*run.splitlines())
    if config.clear_caches:
        draft.add("tune: {drop_caches: true}")
    if len(config.hosts) > 1:
        draft.add("resources: {nodes: all}  # every host runs every case, at the same time", "launch: per-node")
    if overrides:
        draft.add("", *_OWN_SIZES.splitlines(), *overrides)
    else:
        draft.add("workdir: ${{ root }}/benchmarks/${{ op }}")
    _add_site(draft, config)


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


def _add_container(draft: Draft, config: Config) -> None:
    images = list(dict.fromkeys(case.image for case in config.cases))
    files = [_beside(draft, f"vendors/{config.vendor}/{image}/Dockerfile") for image in images]
    mounts = ['"${{ root }}:${{ root }}"']
    draft.add("container:", "  engine: docker")
    dockerfile = files[0] if all(files) else None
    if dockerfile:
        folder = inert(draft.path(dockerfile.parents[2]))
        draft.add(f"  build: {quoted(folder + '/${{ vendor }}/${{ image }}')}")
        mounts.append('"${{ root }}/vendors/${{ vendor }}/${{ image }}:/workspace/docker_image"')
    else:
        draft.add("  image: flagperf-operation-${{ vendor }}-${{ image }}:t_v0.1")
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


def _overrides(draft: Draft, config: Config) -> list[str]:
    """The sizes of each operator, then those of its chips. None unless every operator's are found."""
    chips: dict[str, dict[str, None]] = {}
    for case in config.cases:
        chips.setdefault(case.op, {})[case.chip] = None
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
        lines += _override(f"op == '{op}'", sizes, sizes)
        for chip in chips[op]:
            own = file.parent / config.vendor / chip / "case_config.yaml"
            if not own.is_file():
                draft.note(f"found no {op}/{config.vendor}/{chip}/case_config.yaml, so {chip} gets the sizes of {op}.")
            elif changes := read_sizes(own):
                merged = sizes | changes
                lines += _override(
                    f"op == '{op}' and chip == '{chip}'", changes, merged if merged.keys() - sizes else None
                )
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
