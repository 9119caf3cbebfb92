"""A host.yaml becomes a campaign that runs FlagPerf's own benchmarks."""

import itertools
import json
import os
import random
import sys
from pathlib import Path

import pytest
import yaml
from support.import_samples import BASE_HOST, HOST
from support.importing import SAVED_AS, imported, planned, refused, run_here

import benchyard

# Starts as FlagPerf's benchmarks do: the same options, imports and files.
MAIN = """
import argparse, json, os, sys, yaml
sys.path.append("..")
from drivers.utils import RESULT
parser = argparse.ArgumentParser()
for name in ("vendor", "case_name", "spectflops", "dataformat", "oplib", "chip"):
    parser.add_argument("--" + name, required=True)
given = parser.parse_args()
sizes = yaml.safe_load(open("case_config.yaml"))
sizes.update(yaml.safe_load(open(os.path.join(given.vendor, given.chip, "case_config.yaml"))))
case = " ".join(vars(given).values())
print(json.dumps([case, sizes, os.environ.get("FROM_CHIP"), os.environ["CUDA_VISIBLE_DEVICES"]]))
print(RESULT)
"""
RESULT = """[FlagPerf Result]Operation mm in nativetorch at FP16:
[FlagPerf Result]FLOPS utilization: cputime=50.0%, kerneltime=50.0%
[FlagPerf Result]cputime=10.0 us, throughput=100000.0 op/s, equals to 156.0 TFLOPS
[FlagPerf Result]kerneltime=10.0 us, throughput=100000.0 op/s, equals to 156.0 TFLOPS
[FlagPerf Result]Correctness with CPU golden Reference: True
[FlagPerf Result]First time latency: no warmup=90.0 us, warmup=11.0 us"""
SIZES = """M: 8192
N: 010
repeat: 1e3
dtype: "1"
shape: [2, {a: no}]
label: "it's ${{ x }} $(touch made) \\t\\u00e9"
"""
ON_THIS_MACHINE = [(r"^container:\n(  .*\n)+", ""), (r"^monitors: .*\ntune: .*\nresources: .*\nlaunch: .*", "")]


def tree(bench, name="operation"):
    root = bench.folder / name
    for path, text in {
        "benchmarks/mm/main.py": MAIN,
        "benchmarks/drivers/utils.py": f"RESULT = {RESULT!r}",
        "benchmarks/mm/case_config.yaml": SIZES,
        "benchmarks/mm/iluvatar/X1/case_config.yaml": "M : 16\nITERS: 5",
        "benchmarks/mm/iluvatar/X1/env.sh": "export FROM_CHIP=X1",
        "benchmarks/mm/iluvatar/X2/case_config.yaml": "M: 32",
        "configs/host.yaml": HOST.replace('"/srv/operation"', json.dumps(str(root))),
    }.items():
        bench.write(text, root / path)
    return root


def test_the_sample_gives_its_case_and_the_sizes_beside_it(bench, shared_data):
    source = shared_data / "flagperf/operation_host.yaml"
    case = {"op": "mm", "dtype": "FP16", "spectflops": 312, "oplib": "nativetorch", "chip": "A100_40_SXM"}
    assert planned("flagperf", source) == [case | {"image": "ngctorch2403"}]
    text, notes = imported("flagperf", source)
    sizes = yaml.safe_load((shared_data / "flagperf/mm/case_config.yaml").read_text())
    assert sizes.items() <= yaml.safe_load(text)["overrides"][0]["vars"].items() and len(text.splitlines()) < 70
    assert all(key in notes for key in ("PIP_SOURCE", "FLAGPERF_LOG_PATH", "MASTER_PORT", "no Dockerfile"))


def test_the_runners_settings_are_carried_over(bench):
    campaign = yaml.safe_load(imported("flagperf", bench.write(HOST, "host.yaml"))[0])
    site = {"provider": "ssh", "hosts": ["one.invalid", "two.invalid"], "ssh_options": ["-p", 2222], "sudo": True}
    assert campaign["sites"][campaign["site"]] == site
    assert campaign["container"]["options"][-3:] == ["--device=/dev/a", "-e", "A=b c"]
    assert (campaign["container"]["shm"], campaign["tune"]) == ("32G", {"drop_caches": True})
    assert (campaign["resources"], campaign["launch"]) == ({"nodes": "all"}, "per-node")


@pytest.mark.parametrize("in_tree", [True, False])
@pytest.mark.slow
def test_the_benchmark_gets_its_case_sizes_and_environment(bench, monkeypatch, in_tree):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    source = tree(bench, "it's ${{ a }} $(touch made)") / "configs/host.yaml"
    text, notes = imported("flagperf", source if in_tree else bench.write(source.read_text(), "host.yaml"))
    assert ("found no case_config.yaml for mm" in notes) != in_tree
    rows = run_here(bench, text, *ON_THIS_MACHINE)
    assert [row["message"] for row in rows] == [None, None] and 156 in rows[0]["metrics"].values()
    first, second = (json.loads(bench.output(row).splitlines()[0]) for row in rows)
    sizes = yaml.safe_load(SIZES)
    assert first == ["iluvatar mm 312 FP16 nativetorch X1", sizes | {"M": 16, "ITERS": 5}, "X1", "1"]
    assert second == ["iluvatar mm 19.5 FP32 flaggems X2", sizes | {"M": 32}, None, "1"]
    assert not list(bench.folder.rglob("made"))


def test_a_dockerfile_in_the_tree_is_built(bench):
    bench.write("FROM scratch", tree(bench) / "vendors/iluvatar/torch1/Dockerfile")
    text, notes = imported("flagperf", "operation/configs/host.yaml")
    assert yaml.safe_load(text)["container"]["build"] == "operation/vendors/${{ vendor }}/${{ image }}"
    assert len(benchyard.load("c.yaml").plan()) == 2 and "Dockerfile" not in notes and "_install.sh" in text


@pytest.mark.slow
def test_a_grid_of_cases_becomes_a_product_and_any_part_of_it_stays_exact(bench):
    def convert(cases):
        bench.write(HOST.partition("CASES:")[0] + yaml.dump({"CASES": dict.fromkeys(cases, "on")}), "host.yaml")
        names = ("op", "dtype", "spectflops", "oplib", "chip")
        found = [":".join(str(point[name]) for name in names) for point in planned("flagperf", "host.yaml")]
        assert sorted(found) == sorted(cases)
        return yaml.safe_load(Path("c.yaml").read_text())["params"]

    axes = (["mm", "abs", "no"], ["FP16:312", "FP32:19.5", "BF16:312"], ["nativetorch", "flaggems"], ["X1", "100"])
    grid = list(map(":".join, itertools.product(*axes)))
    assert list(convert(grid)) == ["op", "dtype, spectflops", "oplib", "chip", "image"]
    for size in (2, 9, 20, 35):
        convert(random.Random(size).sample(grid, size))


TYPED_AS = {
    "letter case": lambda text: text.replace("VENDOR", "vendor").replace("ilu", "Ilu").replace("FP16", "fp16"),
    "spaces": lambda text: text.replace("mm:", "mm : ").replace("32G", " 32 G").replace("operation", "operation/"),
    "no quotes": lambda text: text.replace('"2222"', "2222").replace('"torch1"', "torch1").replace("True", "'yes'"),
    "one text": lambda text: text.replace('["one.invalid", "two.invalid"]', "one.invalid, two.invalid"),
}


@pytest.mark.parametrize("form", [*SAVED_AS, *TYPED_AS])
def test_other_ways_to_keep_the_file_give_the_same_campaign(bench, form):
    expected = imported("flagperf", source := bench.write(HOST, "host.yaml"))[0]
    source.write_bytes(SAVED_AS[form](HOST) if form in SAVED_AS else TYPED_AS[form](HOST).encode())
    assert imported("flagperf", source)[0] == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (":312", "", '10:5: the case "mm:FP16:nativetorch:X1" is not op:dtype:spectflops:oplib:chip'),
        ("FP16:312", "312:FP16", '10:5: "FP16" is not the chip\'s rated TFLOPS'),
        ("mm:", "../mm:", '10:5: "../mm" cannot be a name'),
        ('"torch1"', "", "10:5: this case names no image"),
        ("two.invalid", "-oProxyCommand=x", '3:24: "-oProxyCommand=x" is not a host'),
        ("two.invalid", "one.invalid", "3:8: one.invalid is listed twice"),
        ("2222", "ssh", "4:11: expected a whole number from 1 to 65,535"),
        ("32G", "32", '5:11: "32" is not a size'),
        ("b c'", "b c", "7:21: a quote inside these options is never closed"),
        ("True", "sure", "8:15: expected true or false"),
        ("/srv/operation", "operation", '1:16: "operation" cannot be mounted'),
        ("HOSTS", "HOST", '3:1: there is no HOSTS. Is "HOST" meant to be it?'),
        ("DEVICE: 1", "vendor: metax", "6:1: VENDOR is given twice"),
        ("    ", "\t", "10:1: this is not valid YAML"),
        (HOST, "", " there is no FLAGPERF_PATH"),
        (HOST, "- a", "1:1: this is not a FlagPerf configuration"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_line(bench, old, new, message):
    bench.write(HOST.replace(old, new, 1), "host.yaml")
    assert refused("flagperf", "host.yaml").startswith(f"host.yaml:{message}")


def test_an_unknown_key_and_a_bad_case_file_are_named(bench):
    notes = imported("flagperf", bench.write(HOST.replace("CLEAR_CACHES", "CLEAR_CACHE"), "host.yaml"))[1]
    assert "host.yaml:8: CLEAR_CACHE is not known, and is left out. Did you mean CLEAR_CACHES?" in notes
    bench.write("M: 1\nM N: 2", "mm/case_config.yaml")
    assert 'mm/case_config.yaml:2:1: "M N" cannot be a setting' in refused("flagperf", "host.yaml")


# Takes torchrun's options, and starts one process.
TORCHRUN = f"""#!/bin/sh
echo "$1 $2 $3"; [ "$5" != --master_port= ] || exit 9; shift 5; exec {sys.executable} "$@"
"""
BASE_MAIN = """
import argparse, os, sys, yaml
sys.path.append("..")
import drivers.utils
parser = argparse.ArgumentParser()
parser.add_argument("--vendor", required=True)
parser.add_argument("--node_size", required=True)
given = parser.parse_args()
sizes = yaml.safe_load(open("case_config.yaml"))
sizes.update(yaml.safe_load(open(os.path.join(given.vendor, "case_config.yaml"))))
print(given.vendor, given.node_size, sizes["M"], sizes["N"], os.environ.get("FROM_CHIP"))
print("[FlagPerf Result]Rank 0's computation-FP32=19.1TFLOPS")
"""
BASE_ON_THIS_MACHINE = [(r"^container:\n(  .*\n)+", ""), (r"^monitors: .*\n", "")]


def base_tree(bench, kind):
    root = bench.folder / "base"
    files = {"benchmarks/drivers/utils.py": ""}
    for variant in ("computation-FP32/acme/X1", "main_memory-bandwidth/acme"):
        benchmark = variant.partition("/")[0]
        files[f"benchmarks/{benchmark}/main.py"] = BASE_MAIN
        files[f"benchmarks/{benchmark}/case_config.yaml"] = "M: 1\nN: 2"
        files[f"benchmarks/{variant}/case_config.yaml"] = f"M: {len(variant)}"
        files[f"toolkits/{variant}/main.sh"] = f'echo "[FlagPerf Result]{benchmark}=$((NODERANK + 7))TFLOPS"'
    files["benchmarks/computation-FP32/acme/X1/env.sh"] = "export FROM_CHIP=X1"
    files["configs/host.yaml"] = BASE_HOST.replace("/srv/base", str(root)).replace('"BENCHMARK"', kind)
    for path, text in files.items():
        bench.write(text, root / path)
    return root / "configs/host.yaml"


def test_the_base_sample_spans_its_hosts(bench, shared_data):
    case = {"benchmark": "computation-FP32", "chip": "A100", "image": "pytorch_2.3"}
    assert planned("flagperf", shared_data / "flagperf/base_host.yaml") == [case]
    campaign = yaml.safe_load(Path("c.yaml").read_text())
    assert campaign["vars"]["processes"] == 8 and campaign["container"]["image"].startswith("flagperf-base-")
    assert (campaign["resources"], campaign["launch"]) == ({"nodes": "all"}, "per-node")


@pytest.mark.slow
def test_a_base_benchmark_is_started_by_torchrun_with_its_sizes(bench, monkeypatch):
    bench.write(TORCHRUN, "bin/torchrun").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")
    text, _ = imported("flagperf", base_tree(bench, "BENCHMARK"))
    rows = run_here(bench, text, *BASE_ON_THIS_MACHINE)
    assert [row["metrics"].get("flagperf_tflops") for row in rows] == [19.1, 19.1]
    started = "--nproc_per_node=2 --nnodes=1 --node_rank=0"
    printed = [bench.output(row).splitlines()[:2] for row in rows]
    assert printed == [[started, "acme/X1 2 24 2 X1"], [started, "acme 2 26 2 None"]]


@pytest.mark.slow
def test_a_toolkit_is_started_in_its_own_folder(bench):
    text, _ = imported("flagperf", base_tree(bench, "TOOLKIT"))
    assert [row["metrics"].get("flagperf_tflops") for row in run_here(bench, text, *BASE_ON_THIS_MACHINE)] == [7, 7]


def test_the_training_runners_configuration_is_refused_for_what_it_is(bench):
    source = bench.write(
        "'''Settings'''\nVENDOR = \"acme\"\nCASES = {\n    \"bert:a:1\": \"/data\",\n}\n", "test_conf.py"
    )
    message = refused("flagperf", source)
    assert "FlagPerf's training benchmarks" in message and "YAML" not in message
