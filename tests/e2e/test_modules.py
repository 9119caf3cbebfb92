"""`modules`, with Debian's own Lmod and Environment Modules."""

import os
import subprocess
from pathlib import Path

import pytest
from support.bench import CHECKOUT
from support.planning import outputs, points, refusal, run_ids

import benchyard

HOMES = {"lmod": "usr/share/lmod/lmod", "environment-modules": "usr/share/modules"}
SAY = "run: echo $CC_VERSION $MPI_VERSION\n"


@pytest.fixture(scope="module")
def unpacked():
    if os.geteuid() or not Path("/etc/debian_version").exists():
        pytest.skip("needs root on Debian")
    return Path(subprocess.check_output([CHECKOUT / "tests/lab/scripts/modules.sh"], text=True).strip())


@pytest.fixture(params=HOMES)
def tool(request, unpacked, bench, monkeypatch):
    """The tool's folder. Runs find it as they do when started from a shell that exports no functions."""
    for name in ("gcc/11", "gcc/12", "mpi/4"):
        add_module(bench, name)
    monkeypatch.setenv("HOME", str(bench.folder.parent))
    monkeypatch.setenv("MODULESHOME", str(unpacked / request.param / HOMES[request.param]))
    monkeypatch.setenv("MODULEPATH", str(bench.folder.parent / "modulefiles"))
    return unpacked / request.param


def add_module(bench, name):
    family, version = name.split("/")
    variable = "CC_VERSION" if family == "gcc" else "MPI_VERSION"
    bench.write(f"#%Module\nsetenv {variable} {version}\n", f"../modulefiles/{name}")


@pytest.mark.slow
def test_modules_serve_every_step_in_place_of_the_users_own(bench, tool, monkeypatch):
    loading = f'. "{os.environ["MODULESHOME"]}/init/sh"; module load mpi; env -0'
    for entry in subprocess.check_output(["sh", "-c", loading], text=True).split("\0")[:-1]:
        monkeypatch.setenv(*entry.split("=", 1))
    assert os.environ["MPI_VERSION"] == "4"
    bench.write("module load mpi; echo $MPI_VERSION", "inner.sh")
    text = """
        params: {gcc: [11, 12]}
        modules: ["gcc/${{ gcc }}"]
        host_setup: [sh, -c, "echo $CC_VERSION >> ../log"]
        activate: export SEEN=$CC_VERSION
        run: echo $SEEN $CC_VERSION $MPI_VERSION $BASH_ENV; bash inner.sh
        """
    assert outputs(bench, text) == ["11 11\n4", "12 12\n4"]
    assert sorted(bench.lines("../log")) == ["11", "12"]


@pytest.mark.slow
def test_the_tool_is_found_as_a_login_shell_finds_it(bench, tool, monkeypatch):
    if subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    monkeypatch.delenv("MODULESHOME")
    bench.write(SAY + "modules: [gcc, mpi/4]\nsetup: '[ -z \"$BASH_ENV\" ]'")
    mounted = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/profile.d && exec "$@"']
    bench.cli("run", "c.yaml", prefix=[*mounted, str(tool / "etc/profile.d")])
    assert bench.output(bench.rows()[0]) == "12 4\n"


@pytest.mark.slow
def test_a_module_that_does_not_load_fails_the_runs_in_the_tools_words(bench, tool):
    bench.write("#%Module\nconflict gcc\n", "../modulefiles/clang/1")
    missing, clashing = bench.run(SAY + "params: {other: [gcc/99, clang]}\nmodules: [gcc/12, '${{ other }}']")
    assert missing["message"].startswith("modules: gcc/99 did not load: ") and missing["cause"] == "setup"
    assert "are unknown" in missing["message"] or "Unable to locate" in missing["message"]
    assert "spelling" not in missing["message"]
    assert clashing["status"] == "failed" and "gcc" in clashing["message"]


@pytest.mark.slow
def test_a_new_default_version_is_measured_again(bench, tool):
    text = SAY + "params: {m: [gcc, gcc/12]}\nmodules: ${{ m }}"
    first = bench.run(text)
    assert bench.run() == first
    add_module(bench, "gcc/13")
    default, named = bench.run()
    assert bench.output(default) == "13\n" and named == first[1]


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["lmod"], indirect=True)
def test_a_new_default_on_a_schedulers_front_end_is_asked_about(bench, tool, farm):
    assert outputs(bench, SAY + "modules: gcc", site="here") == ["12"]
    add_module(bench, "gcc/13")
    with pytest.raises(benchyard.InputError, match="gcc/12 before, gcc/13 now"):
        bench.run(site="here")


@pytest.mark.slow
def test_a_host_with_no_python_needs_full_versions(bench, tool):
    site = "sites: {local: {python: none, root: ../root}}"
    named, default = bench.run(SAY + "params: {m: [gcc/11, gcc]}\nmodules: ${{ m }}\n" + site)
    assert bench.output(named) == "11\n" and "needs the full name of gcc" in default["message"]


def test_a_tool_that_fails_with_status_0_is_not_believed(bench, monkeypatch):
    monkeypatch.setenv("BASH_FUNC_module%%", '() { [ "$1" != load ] || echo "ERROR:105: no $2" >&2; }')
    assert bench.run("run: 'true'\nmodules: gcc")[0]["message"] == "modules: gcc did not load: ERROR:105: no gcc"


def test_modules_are_part_of_the_run_id(bench):
    keys = ["", "modules: []", "modules: [a, b]", "modules: [b, a]", "modules: [a/1, b]"]
    assert len({str(run_ids(bench, f"run: a\n{key}")) for key in keys}) == len(keys)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("container: {image: a}", "`container` does not see them"),
        ("site: k\nsites: {k: {provider: kubernetes, image: a}}", "from an image"),
        ("shell: python3", "like sh"),
    ],
)
def test_modules_are_refused_where_they_cannot_be_loaded(bench, more, words):
    assert words in refusal(bench, f"run: a\nmodules: gcc\n{more}")
    assert points(bench, f"run: a\nmodules: []\n{more}") == [{}]


def test_a_name_is_one_word(bench):
    assert "not the name of a module" in refusal(bench, "run: a\nmodules: gcc; touch made")


@pytest.mark.parametrize("run", ["module load gcc", "sh -c 'module load gcc; echo later >&2; exit 3'"])
def test_a_run_that_misses_module_points_to_the_key(bench, run):
    assert bench.run(f"run: {run}")[0]["message"].endswith("List what to load under `modules`")


def test_a_script_that_goes_on_without_its_modules_is_marked(bench):
    bench.write("module load gcc/12\necho measured", "job.sh")
    bench.write("repeat: 3\ntasks: {missed: {run: sh job.sh}, other: {run: echo module >&2}}")
    shown = bench.cli("run", "c.yaml").stdout
    assert '3 runs got the warning "modules"' in shown and "List what to load under `modules`" in shown
    marked = [row["task"] for row in bench.rows() if any(text.startswith("modules: ") for text in row["warnings"])]
    assert marked == ["missed"] * 3
