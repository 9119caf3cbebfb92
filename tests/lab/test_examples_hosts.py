"""The examples that are meant for other sites than this machine, each on such a site."""

import collections
import importlib.metadata
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from support.bench import CHECKOUT
from support.fake_host import CPU, FakeHost
from support.lab.labs import SCRIPTS, exported, install, script
from support.repositories import check_the_example_names_the_slow_commit

import benchyard

ACCOUNTING = False
ALICE = 42001
LAB_DIR = Path(os.environ["LAB_DIR"]).resolve()


@pytest.fixture(scope="module", autouse=True)
def programs():
    install("gcc", "g++", "iverilog", "linux-perf", "python3-pip-whl")


def example(bench, name):
    shutil.copytree(CHECKOUT / "examples" / name, bench.folder, dirs_exist_ok=True)
    return benchyard.load(f"{name}.yaml")


def text(results, row, name="stdout"):
    return (results.path / row["dir"] / name).read_text()


def of_task(results, task):
    return [row for row in results.rows() if row["task"] == task]


def unpassed(results):
    return [row["message"] for row in results.rows() if row["status"] != "passed"]


def docker(*arguments):
    return script("docker.sh", "exec", "docker", *arguments)


def make_base_image(name, archive):
    """Nothing can be pulled, so the lab's image stands in, with Debian's pip and this virtualenv's NumPy."""
    with tarfile.open(LAB_DIR / "images/base.tar") as image:
        archive.write_bytes(image.extractfile("layer.tar").read())
    numpy = importlib.metadata.distribution("numpy")
    (wheel,) = Path("/usr/share/python-wheels").glob("pip-*.whl")
    with tarfile.open(archive, "a", dereference=True) as layer:
        layer.add(wheel, "opt/pip.whl")
        for folder in {file.parts[0] for file in numpy.files} - {".."}:
            layer.add(numpy.locate_file(folder), f"opt/{folder}", filter=lambda it: None if "/tests" in it.name else it)
        for library in ("stdc++.so.6", "gcc_s.so.1", "z.so.1", "pthread.so.0", "dl.so.2", "rt.so.1"):
            (path,) = Path("/usr/lib").glob(f"{os.uname().machine}-*/lib{library}")
            layer.add(path, f"opt/lib/{path.name}")
        pip = archive.with_name("pip")
        pip.write_text('#!/bin/sh\nexec python3 /opt/pip.whl/pip --log pip.log "$@"\n')
        pip.chmod(0o755)
        layer.add(pip, "usr/bin/pip")
    variables = "ENV PATH=/usr/bin PYTHONPATH=/opt LD_LIBRARY_PATH=/opt/lib PIP_NO_INDEX=1 PIP_BREAK_SYSTEM_PACKAGES=1"
    docker("import", "--change", variables, str(archive), name)


@pytest.fixture
def container_host(lab, bench, tmp_path):
    """The site `cpus`: the front end, where alice has the lab's Docker, and a fake page cache."""
    script("docker.sh", "down")
    script("docker.sh", "up")
    fake = FakeHost(Path(tempfile.mkdtemp(dir=LAB_DIR))).cpufreq()
    try:
        base = re.search(r"^FROM (\S+)", (CHECKOUT / "examples/operators/Dockerfile").read_text(), re.MULTILINE)[1]
        make_base_image(base, tmp_path / "layer.tar")
        engine = exported("docker.sh")["DOCKER_HOST"]
        variables = f"DOCKER_HOST={engine} BENCHYARD_SYSTEM_ROOT={fake.root} PATH={fake.root}/bin:$PATH"
        fake.tool("python", f'{variables} exec python3 "$@"')
        for path in (engine.removeprefix("unix://"), fake.root, *fake.root.rglob("*")):
            os.chown(path, ALICE, ALICE)
        bench.write(f"{lab.site('alice@front', f'root: {fake.root}, python: {fake.root}/bin/python')}", "../cpus.yaml")
        yield fake
    finally:
        script("docker.sh", "down")
        shutil.rmtree(fake.root)


def test_operators_are_measured_in_a_built_container_with_caches_dropped(bench, container_host):
    campaign, chosen = example(bench, "operators"), {"op": ["mm", "relu"], "iterations": 3}
    results = campaign.run(site="../cpus.yaml", set=chosen, repeat=1)
    assert unpassed(results) == [] and len(results.rows()) == 4
    for row in results.rows():
        metrics, (dtype, op) = row["metrics"], row["params"].values()
        operations = 2 * 512**3 if op == "mm" else 512**2
        assert metrics["tflops"] == pytest.approx(operations / metrics["warm_us"] / 1e6, rel=0.01)
        assert metrics["peak_percent"] == pytest.approx(metrics["tflops"] * {"float32": 1000, "float64": 2000}[dtype])
        assert 0 < metrics["cold_us"] < metrics["wall_s"] * 1e6
        assert metrics["cpu_percent_mean"] > 0 and metrics["memory_used_bytes_max"] > 0
        assert f"with numpy {importlib.metadata.version('numpy')}" in text(results, row)
    (installed,) = container_host.root.rglob("pip.log")
    assert "Requirement already satisfied: numpy>=" in installed.read_text()
    assert (container_host.root / "proc/sys/vm/drop_caches").read_text().strip() == "3"
    assert docker("images", "-q", "localhost/benchyard").count("\n") == 1 and docker("ps", "-aq") == ""

    corrected = campaign.run(site="../cpus.yaml", set=chosen | {"rated": {"float32": 1, "float64": 1}}, repeat=1).rows()
    assert [row["started"] for row in corrected] == [row["started"] for row in results.rows()]
    assert [row["metrics"]["peak_percent"] for row in corrected] == [
        100 * row["metrics"]["tflops"] for row in corrected
    ]


def test_operators_take_a_chips_own_settings_and_a_wrong_result_fails(bench):
    campaign = example(bench, "operators")
    scripts = bench.cli("plan", "operators.yaml", "--site", "gpus", "--scripts").stdout
    for own in ("requirements-a100.txt", "--device cuda --size 8192", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"):
        assert own in scripts

    program = bench.folder / "operators.py"
    program.write_text(program.read_text().replace("exact.astype(", "exact.round(1).astype("))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        results = campaign.run(set={"op": "add", "dtype": "float32"}, repeat=1)
    (row,) = results.rows()
    assert row["cause"] == "pattern" and "differs from the reference" in text(results, row)


def test_energy_is_summed_over_hosts_that_are_each_tuned_and_put_back(lab, bench, tmp_path):
    root, nodes = f"/tmp/host-{os.urandom(4).hex()}", lab.nodes[:2]
    fake = FakeHost(tmp_path / "host").cpufreq()
    fake.zone("intel-rapl:0", "package-0").chmod(0)
    fake.put(".", spent=0)
    fake.tool("python", f'BENCHYARD_SYSTEM_ROOT={root} PATH={root}/bin:$PATH exec python3 "$@"')
    # The meter needs sudo, and creeps by a milliwatt. A run costs a joule for each MHz at which its host is held,
    # or 7,000 under the governor `performance`.
    fake.tool("sudo", f'shift; [ $1 = cat ] || exec "$@"; echo $(($(cat {root}/spent) + $(date +%s%3N)))')
    fake.tool(
        "perf",
        f"""
        policy={root}/{CPU}/cpufreq/policy0
        if [ $LOCAL_RANK = 0 ]; then
            grep -q performance $policy/scaling_governor && khz=7000000 || khz=$(cat $policy/scaling_max_freq)
            echo $(($(cat {root}/spent) + khz * 1000)) >{root}/new; mv {root}/new {root}/spent
        fi
        exec /usr/bin/perf "$@"
        """,
    )
    tree = subprocess.check_output(["tar", "-C", fake.root, "-c", "."])
    for node in nodes:
        unpack = f"mkdir {root}; tar -C {root} -x; chown -R alice {root}"
        subprocess.run(["bash", SCRIPTS / "hosts.sh", "on", node, "sh", "-c", unpack], input=tree, check=True)
    settings = f"cd {root}/{CPU}; grep -r --exclude=scaling_setspeed . | sort"
    before = [lab.on(node, settings) for node in nodes]
    bench.write(lab.site("alice@node[1-2]", f"python: {root}/bin/python, sudo: true"), "../two.yaml")

    campaign = example(bench, "energy")
    small = {"speed": ["min", "2GHz", "performance"], "steps": 1, "pause": "10ms", "ranks_per_node": 2}
    results = campaign.run(
        site="../two.yaml", set=small, where="(kernel, ranks) in [('pi', 2), ('stencil', 4)]", repeat=1
    )
    rows = [row for row in of_task(results, "measure") if row["status"] != "pending"]
    assert [row["message"] for row in rows] == [None] * 6
    counts = {(row["params"]["kernel"], row["params"]["ranks"]) for row in of_task(results, "measure")}
    assert counts == {("pi", n) for n in (1, 2, 4, 8)} | {("stencil", n) for n in (1, 4, 9)}
    for row in rows:
        metrics, ranks = row["metrics"], row["params"]["ranks"]
        joules = {"min": 800, "2GHz": 2000, "performance": 7000}[row["params"]["speed"]] * ranks / 2
        assert len(row["hosts"]) == ranks / 2 and metrics["energy_j"] == pytest.approx(joules, rel=0.01)
        assert metrics["energy_delay"] == metrics["energy_j"] * metrics["wall_s"]
        assert metrics["page_faults"] > 0 and "task-clock" in text(results, row, f"stderr.{ranks - 1}")
    parts = [float(text(results, rows[0], name).split()[-1]) for name in ("stdout", "stdout.1")]
    assert sum(parts) == pytest.approx(math.pi)
    series = {row["series"].partition("_")[0] for row in json.loads(results.export(rows="series"))}
    assert series >= {"cpu", "swap", "network", "power"}
    assert [lab.on(node, settings) for node in nodes] == before


def test_each_build_has_its_folder_and_one_that_fails_blocks_only_its_own_measurements(lab, bench):
    chosen = {"compiler": ["gcc", "g++", "no-such-cc"], "level": ["debug", "native"], "bodies": 200, "steps": 5}
    results = example(bench, "builds").run(site="rack", set=chosen, repeat=2)
    outcomes = collections.Counter(
        (row["task"], row["params"]["compiler"] == "no-such-cc", row["cause"]) for row in results.rows()
    )
    assert outcomes == {
        ("build", False, None): 6,
        ("build", True, "exit"): 3,
        ("measure", False, None): 12,
        ("measure", True, "dependency"): 6,
    }
    for row in of_task(results, "build")[:6]:
        binary = (results.path / row["dir"] / "bin/nbody").read_bytes()
        assert len(binary) == row["metrics"]["binary_bytes"]
        assert (b"GOMP_parallel" in binary) == (row["params"]["threading"] == "openmp")
        assert (b"-g -O0" in binary) == (row["params"]["level"] == "debug")
    compared = results.compare(baseline="level == 'debug'", metric="pairs_per_s")
    measured = [tuple(row["params"].values()) for row in compared if row["ratio"]]
    assert measured == [("gcc", "native", "serial"), ("g++", "native", "serial")]


def test_a_regression_on_slurm_merges_the_tests_that_passed_in_each_mode(clusters, bench):
    clusters("slurm", "queue: main, pack: true, max_jobs: 2")
    results = example(bench, "regression").run(site="here", set={"reseed": 3})
    tests = of_task(results, "test")
    assert len(tests) == 16 and {row["cause"] for row in tests} == {None, "pattern"}
    faults = {re.match(r"ERROR at \d+ ns: (\w+)", message)[1] for message in unpassed(results)}
    assert faults == {"read", "count"}
    for merge, bins in zip(of_task(results, "merge"), (20, 68), strict=True):
        hits = [int(line.split()[1]) for line in text(results, merge, "coverage.txt").splitlines()]
        passed = sum(row["status"] == "passed" and row["params"]["mode"] == merge["params"]["mode"] for row in tests)
        assert (len(hits), sum(hits)) == (bins, 100 * passed)


def test_bisect_and_history_name_the_slow_commit_on_slurm(clusters, bench):
    """Each step waits for a job, so `bisect` gets only the ten commits that hold the broken one and the slow one."""
    clusters("slurm", "pack: true, max_jobs: 1")
    check_the_example_names_the_slow_commit(bench, "here", "main~20..main~10")


def test_accept_tests_each_host_and_each_pair(lab, bench):
    """The lab's hosts share one busy machine, so whether they meet their peers is left to chance."""
    results = example(bench, "accept").run(site="rack", repeat=1)
    assert [row["message"] for row in results.rows() if row["cause"] not in (None, "expect")] == []
    assert (len(results.summary("copy")), len(results.summary("latency"))) == (4, 6)
    assert len([row for row in results.hosts() if row["kind"] == "host"]) == 4
