"""What lets the agent start quickly: its bytecode cache, and its own small versions of slow imports."""

import glob
import random
import shutil
import subprocess
import sys

import pytest

from benchyard.agent import bytecode_cache
from benchyard.agent.protocol import folders, layout, program
from benchyard.agent.system import kernel, shells
from benchyard.transport.agent_program import shipped
from benchyard.transport.python_start import start_python_in_job

TEXTS = {"a.py": b"a = 1", "b.py": b"b = 2"}
SLOW_IMPORTS = {"shutil", "subprocess", "traceback", "tempfile", "hashlib", "glob"}


def through_the_cache(modules_file, texts):
    """Returns the modules' stand-ins for bytecode, and the names of those that had to be compiled."""
    bytecodes = {}
    with bytecode_cache.in_use(str(modules_file), texts, bytecodes):
        missing = texts.keys() - bytecodes.keys()
        bytecodes.update({name: texts[name].upper() for name in missing})
    return bytecodes, missing


def test_a_damaged_or_stale_bytecode_cache_changes_nothing(tmp_path):
    rng = random.Random(21)
    expected, _ = through_the_cache(tmp_path / "modules", TEXTS)
    (cache,) = tmp_path.iterdir()
    for _ in range(100):
        assert through_the_cache(tmp_path / "modules", TEXTS) == (expected, set())
        content = bytearray(cache.read_bytes())
        position = rng.randrange(len(content))
        content[position] ^= rng.randrange(1, 256)
        cache.write_bytes(content[: rng.choice([position, None])])
        assert through_the_cache(tmp_path / "modules", TEXTS) == (expected, {"a.py", "b.py"})
    assert through_the_cache(tmp_path / "modules", {**TEXTS, "a.py": b"a = 3"})[0]["a.py"] == b"A = 3"


def test_a_bytecode_cache_that_cannot_be_written_is_done_without(tmp_path):
    assert through_the_cache(tmp_path / "missing" / "modules", TEXTS)[0] == {"a.py": b"A = 1", "b.py": b"B = 2"}


def start_job_runner(lease, *options):
    """It gets as far as looking for its queue."""
    argv = [sys.executable, "-I", "-S", *options, lease / layout.PROGRAM, lease / "none", "job-runner", "1", "", ""]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert "benchyard: cannot work in" in done.stderr
    return done.stderr


def test_a_job_imports_none_of_the_slow_modules(tmp_path):
    program.install(str(tmp_path), shipped(compiled=None))
    imported = {line.split()[-1] for line in start_job_runner(tmp_path, "-X", "importtime").splitlines()}
    assert "benchyard_agent.exec.attempt" in imported
    assert not imported & SLOW_IMPORTS


@pytest.mark.slow
def test_only_the_first_job_compiles_a_program_that_has_no_bytecode_for_it(tmp_path):
    program.install(str(tmp_path), shipped(compiled=False))
    start_job_runner(tmp_path)
    (cache,) = tmp_path.glob(f"{layout.MODULES}.*")
    inode = cache.stat().st_ino
    start_job_runner(tmp_path)
    assert cache.stat().st_ino == inode


@pytest.mark.parametrize(
    ("script", "chosen"),
    [
        ('[ "$1" = -V ] && echo Python 3.8.0 || echo python3', "python3"),
        ('[ "$1" = -V ] && echo Python 3.14.1 || echo python3', "python3"),
        ("echo Python 3.7.9; exit 38", "python3.9"),
        ("echo cannot open libpython3.so >&2; exit 127", "python3.9"),
    ],
)
def test_a_job_passes_over_a_python_that_is_old_or_broken(tmp_path, script, chosen):
    for name, text in {"python3": script, "python3.9": "echo python3.9"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    line = start_python_in_job(None, "go")
    assert subprocess.check_output(["/bin/sh", "-c", line], env={"PATH": tmp_path}, text=True) == f"{chosen}\n"


def test_removing_a_tree_follows_no_link(tmp_path):
    for name in ("tree/locked/deep/file", "outside/file"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    for name in ("tree/locked/link", "link"):
        (tmp_path / name).symlink_to(tmp_path / "outside")
    (tmp_path / "tree/dangling").symlink_to("nowhere")
    (tmp_path / "tree/locked").chmod(0)
    for name in ("tree", "link", "missing"):
        folders.remove(str(tmp_path / name))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "outside"]
    assert (tmp_path / "outside/file").exists()


@pytest.mark.parametrize("pattern", ["cpu[0-9]*/count", "*/count", "*/*", "cpu?", "gpu*", "cpu1/count", "none/*"])
def test_kernel_files_are_matched_as_glob_would(tmp_path, pattern):
    for name in ("cpu1/count", "cpu12/other", "cpufreq/count", ".hidden/count"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "cpu2").touch()
    assert kernel.matching(f"{tmp_path}/{pattern}") == sorted(glob.glob(f"{tmp_path}/{pattern}"))


@pytest.mark.parametrize("name", ["sh", "plain", "folder", "missing"])
def test_programs_are_found_as_shutil_would(tmp_path, name):
    (tmp_path / "plain").touch()
    (tmp_path / "folder").mkdir()
    for search_path in (f"{tmp_path}:/bin", "", None):
        assert shells.which(name, search_path) == shutil.which(name, path=search_path)
