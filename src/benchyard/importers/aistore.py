"""AIStore's comparison of data loaders: a testrc as one sweep, with the work of the pod script as its command."""

import itertools

from benchyard.campaign.sweep import MAX_POINTS
from benchyard.errors import InputError, Place
from benchyard.importers import testrc
from benchyard.importers.draft import Draft, comment, entry, union, word

# What dataloader_cmp.sh mounts for each data set. Its validation data is the training data again.
_MOUNTS = {
    "/data/imagenet": ["/imagenet/train:/data/imagenet/train", "/imagenet/train:/data/imagenet/val"],
    "/data/imagenet-inflated": [
        "/imagenet/train-inflated:/data/imagenet-inflated/train",
        "/imagenet/train-inflated:/data/imagenet-inflated/val",
    ],
    "/nfs/imagenet": ["pvc/imagenet-nfs-pvc:/nfs/imagenet"],
    "/nfs/imagenet-inflated": [
        "pvc/imagenet-inflated-train-nfs-pvc:/nfs/imagenet-inflated/train",
        "pvc/imagenet-inflated-val-nfs-pvc:/nfs/imagenet-inflated/val",
    ],
}
_WORK = """\
resources: {nodes: "${{ nodes }}", gpus: "${{ gpus_per_node }}"}
launch: per-node
# tune: {drop_caches: true}  # the option -f, with `sudo: true` on the site; or list storage hosts to add
workdir: /root/DeepLearningExamples/PyTorch/Classification/RN50v1.5
run: |
  python3 ${{ launcher }} ./main_wl.py \\
    --workspace ${{ run.dir }} --raport-file result.json --tag "${{ nodes }} nodes ${{ gpus_per_node }} GPU per node" \\
    -j5 -p 1 --arch resnet50 --data-backend ${{ backend }} -b ${{ batchsize }} --epochs ${{ epochs }} \\
    ${{ precision }} ${{ ['--prof', iterations] if iterations else [] }}LOADERS \\
    ${{ training if mode == 'training' else '--evaluate' }} ${{ datapath }}
  [ ${{ host.rank }} != 0 ] || test -s ${{ run.dir }}/result.json
overrides:
  - {when: ranks == 1, vars: {launcher: []}}
teardown: rm -f ${{ run.dir }}/*.pth.tar  # or the model's checkpoints would be fetched
metrics:
  images_per_s:
    json: epoch."train.total_ips" || epoch."val.total_ips"
    file: result.json
    take: mean
    better: higher
    optional: true
"""


def convert(draft: Draft) -> None:
    sets = testrc.read(draft)
    tests = [test for test_set in sets for test in test_set.tests]
    if sum(len(test_set.worlds) * len(test.modes) for test_set in sets for test in test_set.tests) > MAX_POINTS:
        advice = "Enable fewer sets."
        raise InputError(f"this gives more than the limit of {MAX_POINTS:,} points. {advice}", Place(str(draft.source)))
    loaders = any(test_set.testloaders for test_set in sets)
    extras = any(test.extra is not None for test in tests)
    placements = list(dict.fromkeys(test_set.placement for test_set in sets))
    draft.add(f"# Data loaders for ResNet-50 on Kubernetes, from {comment(draft.source.name)}.")
    _add_params(draft, sets, loaders)
    draft.add(
        "vars:",
        "  ranks: ${{ nodes * gpus_per_node }}",
        "  precision: ${{ [] if cast in ['none', 'fp32'] else '--' + cast }}",
        '  training: [--training-only, --lr, 2.048, --optimizer-batch-size, "${{ batchsize * ranks }}", --warmup, 8,',
        "    -c, fanin, --label-smoothing, 0.1, --lr-schedule, cosine, --mom, 0.875, --wd, 3.0517578125e-05]",
        '  launcher: [./multiproc.py, --nnodes, "${{ nodes }}", --node_rank, "${{ host.rank }}",',
        '    --master_addr, "${{ run.master }}", --master_port, "${{ run.port }}",',
        '    --nproc_per_node, "${{ gpus_per_node }}"]',
    )
    if extras:
        draft.add('env: {shards: "${{ extra }}", val: "${{ extra }}", openbufsize: 32768, tarbufsize: 524288}')
    draft.add("", "container:", "  image: example/resnet50:1  # the option -i")
    _add_mounts(draft, tests)
    option = " ${{ ['--test-loaders'] if testloaders else [] }}" if loaders else ""
    draft.add(*_WORK.replace("LOADERS", option).splitlines(), "")
    if len(placements) == 1:
        draft.add(f"site: {placements[0]}")
    else:
        packed = [test_set.name for test_set in sets if test_set.placement == "pack"]
        draft.add(f"site: ${{{{ 'pack' if set in {packed} else 'spread' }}}}")
        draft.note("each fill order is a site. Run with -j 1, or their runs will overlap and share the storage.")
    draft.add("sites:  # in kubectl's current context and namespace")
    draft.add(*(f"  {name}: {{provider: kubernetes, placement: {name}, max_jobs: 1}}" for name in placements))
    draft.note("a testrc names no image. Set `container.image` to the one that you gave with -i.")
    draft.note(
        "`run` does what the stock pod script does, without Redis. If you used -s, put your own command there. "
        "main_wl.py is only in the image, so check that `images_per_s` reads your result.json."
    )


def _add_params(draft: Draft, sets: list[testrc.LoaderTestSet], loaders: bool) -> None:
    """Points keep the script's order: set, line, world, mode."""
    products: dict[str, list[list[str]]] = {}
    for test_set in sets:
        for (modes, has_extra), group in itertools.groupby(test_set.tests, lambda t: (t.modes, t.extra is not None)):
            names = ["backend", "datapath"]
            if has_extra:
                names.append("extra")
            names += ["batchsize", "cast", "epochs", "iterations"]
            product = entry(names, [[word(getattr(test, name)) for name in names] for test in group])
            if loaders:
                product.append(f"testloaders: {word(test_set.testloaders)}")
            product += entry(["nodes", "gpus_per_node"], [list(map(word, world)) for world in test_set.worlds])
            product += entry(["mode"], [[mode] for mode in modes])
            products.setdefault(test_set.name, []).append(product)
    first, *others = (lines for listed in products.values() for lines in listed)
    movable = ("batchsize", "cast", "epochs", "iterations", "testloaders")
    common = [
        line
        for line in first
        if (line.startswith("mode:") or (line.partition(":")[0] in movable and "[" not in line))
        and all(line in lines for lines in others)
    ]
    draft.add("params:", "  set:", "    cases:")
    for name, listed in products.items():
        draft.add(
            f"      {word(name)}:", *union([[line for line in lines if line not in common] for lines in listed], 8)
        )
    draft.add(*union([common], 2))


def _add_mounts(draft: Draft, tests: list[testrc.LoaderTest]) -> None:
    paths = {test.datapath.rstrip("/"): test.place for test in reversed(tests) if "webdataset" not in test.backend}
    if known := [path for path in _MOUNTS if path in paths]:
        draft.add("  mounts:", *(f"    - {mount}:ro" for path in known for mount in _MOUNTS[path]))
        draft.note("`container.mounts` has the volumes that dataloader_cmp.sh names. Check them for your cluster.")
    for path, place in reversed(paths.items()):
        if path not in _MOUNTS:
            draft.note(f"no volume is known for {path}. Add one to `container.mounts`.", place)
        elif path == "/data/imagenet-inflated":
            draft.note(f"the script reads {path} on the node dgx18 only. For that, use a site with `node`.", place)
