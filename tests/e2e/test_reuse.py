"""Stored results are never shown as current after something that they rest on has changed, and nothing else nags."""

import logging
import os
import shutil
import subprocess
import sys

import pytest
from support.bench import finish, kill, wait_for

import benchyard
from benchyard.campaign.words import COMMAND, WRITTEN, marked, script_words
from benchyard.reuse import packages
from benchyard.reuse.search import find_usage
from benchyard.reuse.surroundings import Surroundings
from benchyard.reuse.usage import Dependency, Evidence

NUMBER = "metrics: {n: '\\d+'}\n"


def program(bench, name, text):
    bench.write(f"#!/bin/sh\n{text}\n", name).chmod(0o755)


def numbers(bench, text=None, **options):
    return [row["metrics"].get("n") for row in bench.run(text, **options)]


def attempts(bench):
    return sum(len(record["attempts"]) for record in bench.journal("ordered"))


def git(*words):
    subprocess.run(
        ["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words], check=True, capture_output=True
    )


def commit(bench, name, text):
    bench.write(text, name)
    git("add", name)
    git("commit", "-m", name)


def test_only_the_points_that_name_a_changed_program_are_measured_again(bench, caplog):
    caplog.set_level(logging.INFO, "benchyard")
    program(bench, "a", "echo 1")
    program(bench, "b", "echo 2")
    assert numbers(bench, NUMBER + "params: {p: [a, b]}\nrun: ./${{ p }}") == [1, 2]
    program(bench, "b", "echo 2")
    assert numbers(bench) == [1, 2] and attempts(bench) == 2
    program(bench, "b", "echo 3")
    assert numbers(bench) == [1, 3] and attempts(bench) == 3
    assert "Changed since they were measured: b. 1 result will be redone." in caplog.messages
    assert numbers(bench) == [1, 3] and attempts(bench) == 3


def test_a_file_whose_name_is_a_number_is_noticed_too(bench):
    bench.write("10", "1")
    bench.write("20", "2")
    assert numbers(bench, NUMBER + "params: {case: [1, 2]}\nrun: cat ${{ case }}") == [10, 20]
    bench.write("21", "2")
    assert numbers(bench) == [10, 21] and attempts(bench) == 3


def test_a_stale_result_outside_the_selection_is_not_current_either(bench):
    program(bench, "app", "echo 1")
    bench.run(NUMBER + "params: {p: [a, b]}\nrun: ./app ${{ p }}")
    program(bench, "app", "echo 2")
    assert numbers(bench, where="p == 'a'") == [2, None]


def test_a_changed_module_stops_the_run_until_the_user_chooses_and_the_choice_is_remembered(bench):
    bench.write("import lib\nprint(lib.N)", "bench.py")
    bench.write("N = 1", "lib.py")
    assert numbers(bench, NUMBER + f"run: {sys.executable} -BS bench.py") == [1]
    bench.write("N = 2", "lib.py")
    journal = (bench.results / "journal.jsonl").read_bytes()
    said = bench.cli("run", status=2).stderr
    assert all(word in said for word in ("lib.py", "--fresh", "--reuse"))
    assert (bench.results / "journal.jsonl").read_bytes() == journal
    assert numbers(bench, reuse=True) == numbers(bench) == [1]
    bench.write("N = 3", "lib.py")
    with pytest.raises(benchyard.InputError, match=r"lib\.py"):
        bench.run()
    assert numbers(bench, fresh=True) == numbers(bench) == [3] and attempts(bench) == 2


def test_new_points_are_not_added_beside_doubtful_ones_without_a_choice(bench):
    bench.write(". ./lib.sh", "a.sh")
    bench.write("echo 1", "lib.sh")
    bench.run(NUMBER + "params: {p: [1, 2]}\nrun: sh a.sh", where="p == 1")
    bench.write("echo 2", "lib.sh")
    with pytest.raises(benchyard.InputError, match=r"lib\.sh"):
        bench.run(where="p == 2")
    assert numbers(bench, where="p == 2", fresh=True) == [None, 2]


def test_outputs_are_still_outputs_in_a_copy_of_the_campaigns_folder(bench, monkeypatch):
    bench.write("old", "out")
    bench.run("run: cp /proc/uptime out")
    monkeypatch.chdir(shutil.copytree(bench.folder, bench.folder.parent / "copy"))
    assert bench.run() == bench.rows(bench.results)


def test_a_commit_redoes_the_revision_that_it_moves_unless_it_holds_only_notes(bench):
    git("init", "-b", "main")
    commit(bench, "n", "1")
    git("tag", "old")
    text = NUMBER + "params: {ref: [old, main]}\nrun: git archive ${{ ref }} | tar -xO n"
    assert numbers(bench, text) == [1, 1]
    commit(bench, "NOTES.md", "an idea")
    assert numbers(bench) == [1, 1] and attempts(bench) == 2
    commit(bench, "n", "2")
    git("checkout", "old", "--", "n")
    assert numbers(bench) == [1, 2] and attempts(bench) == 3


def test_an_upgraded_program_on_the_path_is_measured_again(bench, monkeypatch):
    program(bench, "../bin/tool", "echo 1")
    program(bench, "../newer/tool", "echo 3")
    monkeypatch.setenv("PATH", f"{bench.folder.parent}/bin:{os.environ['PATH']}")
    assert numbers(bench, NUMBER + "run: tool | cat") == [1]
    program(bench, "../bin/tool", "echo 2")
    assert numbers(bench) == [2]
    monkeypatch.setenv("PATH", f"{bench.folder.parent}/newer:{os.environ['PATH']}")
    assert numbers(bench) == [3]


@pytest.mark.slow
@pytest.mark.parametrize("how", ["activate: PATH=$(cat ../where):$PATH", "sites: {local: {root: ../root}}"])
def test_a_program_that_only_the_host_can_find_is_checked_there(bench, monkeypatch, how):
    program(bench, "../bin/tool", "echo 1")
    bench.write(f"{bench.folder.parent}/bin", "../where")
    if "root" in how:
        monkeypatch.setenv("PATH", f"{bench.folder.parent}/bin:{os.environ['PATH']}")
    assert numbers(bench, f"{NUMBER}run: tool\n{how}") == numbers(bench) == [1]
    program(bench, "../bin/tool", "echo 2")
    with pytest.raises(benchyard.InputError, match="bin/tool on "):
        bench.run()
    assert numbers(bench, reuse=True) == numbers(bench) == [1]
    assert numbers(bench, fresh=True) == numbers(bench) == [2]


@pytest.mark.parametrize(("name", "command"), [("SIZE", "echo $SIZE"), ("OMP_NUM_THREADS", "echo 1")])
def test_an_inherited_variable_that_the_runs_read_is_watched(bench, monkeypatch, name, command):
    monkeypatch.delenv(name, raising=False)
    bench.run(f"run: {command}")
    monkeypatch.setenv("UNRELATED", "1")
    bench.run()
    monkeypatch.setenv(name, "4")
    with pytest.raises(benchyard.InputError, match=f"the variable {name}"):
        bench.run()


def test_notes_plots_exports_outputs_and_new_files_disturb_nothing(bench):
    program(bench, "app", "env sh -c 'date +%N > $0.dat' out")  # it might read or write anything
    others = ["README.md", "notes.txt", "TODO", "plot.py", "figures/speed.png", "run.log"]
    for name in [*others, "out.dat"]:
        bench.write("first", name)
    bench.write("run: echo first", "other.yaml")
    bench.run("run: ./app")
    for repeat in (2, 3):
        bench.write(benchyard.open_results("c.yaml").export(format="csv").decode(), "table.csv")
        bench.write(benchyard.open_results("c.yaml").export(format="json").decode(), "table.json")
        bench.write(f"run: echo {repeat}", "other.yaml")
        for name in [*others, f"new{repeat}.dat"]:
            bench.write(f"edit {repeat}", name)
        bench.run(repeat=repeat)
    bench.write("tidied by hand", "out.dat")
    bench.run(repeat=3)
    assert attempts(bench) == 3


@pytest.mark.parametrize(
    "text",
    [
        "run: date +%N > out; cat out",
        "run: date +%N | tee out",
        "run: cp /proc/uptime out",
        "setup: cp /proc/uptime out\nrun: cat out",
        "setup: date '+echo %N' > out.sh\nrun: sh out.sh",
    ],
)
def test_a_file_that_the_runs_write_is_no_change(bench, text):
    bench.write("old", "out")
    bench.write("old", "out.sh")
    bench.run(text, repeat=2)
    bench.run(repeat=3)
    bench.run(repeat=3)
    assert attempts(bench) == 3


def test_a_script_that_is_edited_during_the_campaign_ends_it_with_an_error(bench):
    bench.write("echo 1", "a.sh")
    bench.write("echo 2", "b")
    with pytest.raises(benchyard.InputError, match=r"a\.sh changed during the campaign"):
        bench.run(NUMBER + "run: sh a.sh; sleep 0.02; cp b a.sh")
    with pytest.raises(benchyard.InputError, match="may be out of date"):
        bench.run()
    assert numbers(bench, fresh=True) == numbers(bench) == [2]


@pytest.mark.slow
def test_a_folder_that_is_swapped_for_an_older_one_counts_as_a_change(bench):
    for number in (1, 2, 3):
        program(bench, f"v{number}/app", f"echo {number}")
    os.symlink("v1", "current")
    assert numbers(bench, NUMBER + "run: current/app") == [1]
    os.unlink("current")
    os.symlink("v2", "current")
    assert numbers(bench) == [2]
    os.unlink("current")
    os.rename("v3", "current")
    assert numbers(bench) == [3]


@pytest.mark.slow
def test_what_a_wildcard_takes_in_or_loses_counts_as_a_change(bench):
    bench.write("a", "data/a.txt")
    assert numbers(bench, NUMBER + "run: cat data/*.txt | wc -c") == [1]
    bench.write("b", "data/b.txt")
    with pytest.raises(benchyard.InputError, match=r"data/b\.txt"):
        bench.run()
    assert numbers(bench, fresh=True) == [2]
    os.unlink("data/a.txt")
    with pytest.raises(benchyard.InputError, match=r"data/a\.txt \(removed\)"):
        bench.run()
    assert numbers(bench, fresh=True) == numbers(bench) == [1]


@pytest.mark.slow
def test_a_program_that_the_runs_built_and_the_user_rebuilt_is_measured_again(bench):
    program(bench, "source", "echo 1")
    assert numbers(bench, NUMBER + "setup: test -e app || cp source app\nrun: ./app") == numbers(bench) == [1]
    program(bench, "app", "echo 2")
    assert numbers(bench) == [2]


@pytest.mark.slow
def test_data_that_is_edited_while_the_runs_only_read_it_is_not_taken_for_their_output(bench):
    bench.write("1", "data")
    bench.write(NUMBER + "run: cat data; touch ../began; until test -e ../go; do sleep 0.02; done")
    controller = bench.start("run")
    wait_for((bench.folder / "../began").exists)
    bench.write("2", "data")
    bench.write("", "../go")
    assert "data changed during the campaign" in finish(controller, 2)
    assert numbers(bench, fresh=True) == [2]


@pytest.mark.slow
def test_a_shared_library_of_a_compiled_program_is_watched(bench):
    def build_library(number):
        bench.write(f"int f(void) {{ return {number}; }}", "../lib/f.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", "libf.so", "f.c"], cwd="../lib", check=True)

    build_library(1)
    bench.write('#include <stdio.h>\nint f(void);\nint main(void) { printf("%d", f()); }', "../lib/app.c")
    subprocess.run(["cc", "-o", "app", "../lib/app.c", "-L../lib", "-lf", "-Wl,-rpath,$ORIGIN/../lib"], check=True)
    assert numbers(bench, NUMBER + "run: ./app") == [1]
    build_library(2)
    with pytest.raises(benchyard.InputError, match=r"\.\./lib/libf\.so"):
        bench.run()


def test_an_installed_package_changes_with_what_it_requires_and_with_nothing_else(bench):
    first_file = bench.write("", "site-packages/top/__init__.py")
    bench.write("Name: top\nRequires-Dist: Some-Dep>=1", "site-packages/top-1.0.dist-info/METADATA")
    dependency = bench.write("Name: some-dep", "site-packages/some_dep-1.0.dist-info/METADATA").parent
    before = packages.version(first_file)
    bench.write("Name: other", "site-packages/other-1.0.dist-info/METADATA")
    assert packages.version(first_file) == before
    dependency.rename(dependency.with_name("some_dep-2.0.dist-info"))
    assert packages.version(first_file) != before


def test_a_failure_is_tried_again_once_what_it_may_use_is_mended(bench):
    bench.write(". ./lib.sh", "a.sh")
    bench.write("exit 1", "lib.sh")
    assert numbers(bench, NUMBER + "run: sh a.sh") == [None]
    bench.write("echo 1", "lib.sh")
    assert numbers(bench) == [1]


def test_a_checkpoint_is_not_dropped_for_a_doubt(bench):
    bench.write(". ./lib.sh", "a.sh")
    bench.write("echo >> $BENCHYARD_RUN_DIR/steps; exit 1", "lib.sh")
    bench.run(NUMBER + "run: sh a.sh\ncheckpoint: true")
    bench.write("wc -l < $BENCHYARD_RUN_DIR/steps", "lib.sh")
    with pytest.raises(benchyard.InputError, match=r"lib\.sh"):
        bench.run(retry_failed=True)
    assert numbers(bench, retry_failed=True, reuse=True) == [1]


def test_a_rebuilt_program_redoes_what_needs_it_without_a_question(bench):
    program(bench, "app.sh", "echo 1")
    text = """
        tasks:
          build: {run: 'cp app.sh ${{ run.dir }}/app'}
          use: {needs: build, run: '${{ needs.build.dir }}/app', metrics: {n: '\\d+'}}
    """
    assert numbers(bench, text) == [None, 1]
    program(bench, "app.sh", "echo 2")
    assert numbers(bench) == [None, 2]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["run", "cancel"])
def test_a_run_does_not_count_if_its_input_was_written_while_no_controller_ran(bench, first):
    bench.write("1", "data")
    bench.write(
        NUMBER + "inputs: [data]\nrun: touch began; until test -e go; do sleep 0.02; done; cat data; touch read"
    )
    controller = bench.start("run")
    wait_for((bench.folder / "began").exists)
    kill([controller.pid])
    controller.communicate()
    bench.write("2", "data")
    bench.write("", "go")
    wait_for((bench.folder / "read").exists)
    (events,) = bench.results.glob("work/leases/*/events.jsonl")
    wait_for(lambda: b'"ended"' in events.read_bytes())
    bench.write("1", "data")
    bench.cli(first)
    assert numbers(bench) == [1]


FILES = {
    "bench.py": "import pkg.core\nunused = 1  # see unused.py\nopen(f'size{n}.csv'); open('settings.json')",
    "pkg/__init__.py": "",
    "pkg/core.py": "from . import deep",
    "pkg/deep.py": "",
    "settings.json": '{"model": "weights.bin"}',
    "weights.bin": "",
    "size1.csv": "",
    "unused.py": "",
    "pkg/unused.py": "",
    "start.sh": "source ./env.sh\ncd sub && ./tool --in=table.dat",
    "env.sh": "",
    "sub/tool": "#!/bin/sh",
    "sub/table.dat": "",
    "app.c": '#include "app.h"',
    "app.h": "",
    "pictures/a.png": "",
    "README.md": "",
    "outside.py": "sys.path.insert(0, str(Path(__file__).parent.parent / 'beside'))\nimport module",
    "../beside/module.py": "",
    "gallery.py": "for each in Path('pictures').iterdir(): pass",
}


@pytest.mark.parametrize(
    ("command", "named", "indirect"),
    [
        ("sleep 1; gzip < weights.bin > size1.csv", "weights.bin", ""),
        ("cat *.csv '$PWD'/env.sh", "size1.csv env.sh", ""),
        ("sh -c 'cat app.h'", "app.h", ""),
        ("python3 bench.py", "bench.py", "pkg/__init__.py pkg/core.py pkg/deep.py settings.json weights.bin size1.csv"),
        ("python3 -c 'import unused'", "", "unused.py pkg/unused.py"),
        ("bash start.sh", "start.sh", "env.sh sub/tool sub/table.dat"),
        ("cd sub; ./tool", "sub/tool", "sub/table.dat"),
        ("cc app.c -o app", "app.c", "app.h"),
        ("python3 outside.py", "outside.py", "../beside/module.py"),
        ("python3 gallery.py", "gallery.py", "pictures/a.png"),
        ("tar c pictures", "", "pictures/a.png"),
    ],
)
def test_what_a_command_uses_is_found(bench, command, named, indirect):
    for name, text in FILES.items():
        bench.write(text, name)
    links = find_usage(Surroundings(bench.folder, []), script_words(command)).dependencies
    found = {
        link: {thing.name for thing in links if thing.kind == "file" and links[thing] is link} for link in Evidence
    }
    assert found[Evidence.NAMED] == set(named.split())
    assert {name for name in found[Evidence.INDIRECT] if name[0] != "/"} == set(indirect.split())
    assert "README.md" not in found[Evidence.NEARBY]


def test_a_program_that_cannot_be_read_may_use_any_file_of_the_repository(bench):
    git("init")
    commit(bench, "src/solver.c", "")
    bench.write("", "bench/input.txt")
    links = find_usage(Surroundings(bench.folder / "bench", []), script_words("make")).dependencies
    assert links[Dependency("file", "../src/solver.c")] is links[Dependency("file", "input.txt")] is Evidence.NEARBY


def test_commands_and_what_they_write_are_told_from_other_words():
    words = script_words("A=1 a x 2>&1 >o1 | tee o2; if b -o o3; then time c --output=o4; fi # d\necho $(e) 'f;g'")
    assert marked(words, COMMAND) == {"a", "tee", "b", "c", "fi", "echo", "e"}
    assert marked(words, WRITTEN) == {"o1", "o2", "o3", "o4"}
