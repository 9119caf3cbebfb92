"""No secret stays in the results, and masking changes no verdict, metric, checkpoint or dependent run."""

import errno
import json
import os
import random
import shutil
import stat
import sys
from urllib.parse import quote

import pytest
from support.bench import kill, wait_for

from benchyard.agent.files import masking
from benchyard.agent.files.secrets import Secrets
from benchyard.agent.relay import attempt_folders
from benchyard.analysis.judge import judge_attempt
from benchyard.analysis.reading.text_blocks import OutputFile
from benchyard.errors import InputError
from benchyard.model.plan import Metric, Rules, RunSettings
from benchyard.model.records import Ended
from benchyard.store import access

PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB\nZg==\n-----END KEY-----\n"
ODD = 'it\'s "50%"/é'
SITES = pytest.mark.parametrize(
    "site",
    [
        pytest.param("{}", id="in place"),
        pytest.param(f"{{root: host, python: {sys.executable}}}", id="root", marks=pytest.mark.slow),
        pytest.param("{root: host, python: none}", id="sh", marks=pytest.mark.slow),
    ],
)


def holders(folder, text):
    return [str(path) for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def restored(path, secrets):
    return OutputFile(path, masking.MaskNotes(str(path.parent)).patches(str(path), secrets)).read_bytes()


@pytest.fixture
def judge(tmp_path):
    """Masks the output as a host does, and judges it with the values in `later`."""

    def judge(text, values, *metrics, later=None, **patterns):
        shutil.rmtree(folder := tmp_path / "run", ignore_errors=True)
        folder.mkdir()
        (folder / "stdout").write_text(text)
        masking.mask_folder(str(folder), Secrets(values))
        run_settings = RunSettings(rules=Rules(metrics=metrics, **patterns), secrets=tuple(values))
        known = values if later is None else later
        return judge_attempt(Ended("id", 1, "passed", dir="run"), run_settings, "v", {}, tmp_path, known)

    return judge


@pytest.mark.parametrize(
    ("value", "printed", "left"),
    [
        (PEM, PEM, ""),
        (PEM, " ".join(PEM.split()), ""),
        (PEM, PEM.replace("\n", "\r\n"), ""),
        (PEM, PEM.replace("\n", ""), ""),
        (PEM, json.dumps(PEM), '""'),
        (PEM, "+ " + PEM.split("\n")[2], "+"),
        ("ab  cd\nef", "ab cd ef", ""),
        ("hunter2\n", "x=hunter2;", "x=;"),
        ("Bearer 0123456789abcdef", "token 0123456789abcdef", "token"),
        (ODD, json.dumps(ODD), '""'),
        (ODD, "u:" + quote(ODD, safe=""), "u:"),
        (ODD, ODD.replace("'", "'\\''"), ""),
    ],
)
def test_a_secret_is_masked_as_commands_print_it_and_can_be_put_back(tmp_path, value, printed, left):
    (tmp_path / "stdout").write_bytes(printed.encode())
    masking.mask_folder(str(tmp_path), secrets := Secrets({"S": value}))
    assert "".join((tmp_path / "stdout").read_text().replace("*", "").split()) == left
    assert restored(tmp_path / "stdout", secrets) == printed.encode()


def test_masking_is_undone_exactly_wherever_blocks_end_and_secrets_overlap(tmp_path, monkeypatch):
    values = {"A": "abcabc", "B": "cabcab*x", "C": "one two\nthree"}
    for seed in range(30):
        chance = random.Random(seed)
        monkeypatch.setattr(masking, "_BLOCK_BYTES", chance.randint(1, 40))
        text = "".join(chance.choices([*values.values(), "one two three", "abc", "******", "\n", "é"], k=40)).encode()
        (path := tmp_path / str(seed) / "stdout").parent.mkdir()
        path.write_bytes(text)
        masking.mask_folder(str(path.parent), secrets := Secrets(values))
        assert not list(secrets.find(path.read_bytes())) and restored(path, secrets) == text


def test_text_files_are_masked_and_binary_files_and_those_outside_are_not(tmp_path):
    (folder := tmp_path / "run" / "deep").mkdir(parents=True)
    binary = {"nul": b"hunter2" + b"x" * 9000 + b"\0", "png": b"\x89PNG\r\n\x1a\nhunter2"}
    text = {"latin": b"\xe9 hunter2", "read-only": b"hunter2", "../stdout": b"\0hunter2"}
    for name, content in (binary | text).items():
        (folder / name).write_bytes(content)
    (folder / "read-only").chmod(0o555)
    before = (folder / "read-only").stat()
    (outside := tmp_path / "outside").write_text("hunter2")
    (folder / "hard").hardlink_to(outside)
    (folder.parent / "stderr").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    assert masking.mask_folder(str(folder.parent), Secrets({"S": "hunter2"})) == []
    assert all((folder / name).read_bytes() == content for name, content in binary.items())
    assert all((folder / name).read_bytes().endswith(b"*******") for name in (*text, "hard"))
    after = (folder / "read-only").stat()
    assert outside.read_text() == "hunter2" and (after.st_mode, after.st_mtime) == (before.st_mode, before.st_mtime)


def test_rules_see_what_was_printed_and_the_result_quotes_no_secret(judge):
    assert judge("n=91234567\n", {"S": "234567"}, Metric("n", r"n=(\d+)")).metrics == {"n": 91234567}
    assert judge('{"n": 91234567}', {"S": "234567"}, Metric("n", json="n")).metrics == {"n": 91234567}
    failed = judge("password authentication failed\n", {"S": "password"}, fail_patterns=("password auth",))
    assert (failed.cause, failed.message) == ("pattern", "******** authentication failed")
    token = {"S": "hunter2-hunter2"}
    assert judge("hunter2-hunter2\n", token, fail_patterns=(r"\*\*\*",)).status == "passed"
    assert "hun" not in judge(f"bad{' ' * 490}hunter2-hunter2\n", token, fail_patterns=("bad",)).message
    assert "hun" not in judge("n=hunter2-hunter2\n", token, Metric("n", r"n=(\w+)")).message
    table = Metric("t", r"(?P<user>\S+) (\d)$", by="user")
    assert judge("hunter2-hunter2 1\nann 2\n", token, table).metrics == {"t": {"*" * 15: 1, "ann": 2}}


@pytest.mark.parametrize(("later", "why"), [({}, "is not set"), ({"S": "765432"}, "has another value")])
def test_without_the_same_value_there_is_no_number_and_no_pass(judge, later, why):
    for rules in ({"metrics": [Metric("n", r"n=(\d+)", optional=True)]}, {"fail_patterns": ("n=912",)}):
        result = judge("n=91234567\n", {"S": "234567"}, *rules.pop("metrics", ()), later=later, **rules)
        assert (result.status, result.metrics, result.rules) == ("failed", {}, None) and why in result.message
    assert judge("****** n=5\n", {"S": "234567"}, Metric("n", r"n=(\d+)"), later=later).metrics == {"n": 5}


@pytest.mark.parametrize("note", [None, "{", '{"salt": "", "checks": {}, "files": [{"path": "stdout"}]}'])
def test_masked_output_with_no_usable_note_gives_no_number(tmp_path, note):
    (tmp_path / "stdout").write_text("n=91******\n")
    if note:
        (tmp_path / ".benchyard-masks-0.json").write_text(note)
    run_settings = RunSettings(rules=Rules(metrics=(Metric("n", r"n=(\d+)"),)), secrets=("S",))
    result = judge_attempt(
        Ended("id", 1, "passed", dir=tmp_path.name), run_settings, "v", {}, tmp_path.parent, {"S": "234567"}
    )
    assert (result.status, result.metrics) == ("failed", {})


@pytest.mark.parametrize(
    ("values", "checkpoint", "left"),
    [
        ({"S": "hunter2"}, False, {"stdout": "*******", "text": "*******", "binary": "\0"}),
        ({"S": "hunter3"}, False, {"binary": "\0"}),
        (None, False, {"binary": "\0"}),
        (None, True, {"text": "hunter2", "binary": "\0"}),
    ],
)
def test_a_killed_attempt_is_masked_or_else_its_text_is_removed(tmp_path, values, checkpoint, left):
    masking.note_start(str(tmp_path), 0, {"S": "hunter2"})
    for name, text in {"stdout": "hunter2", "text": "hunter2", "binary": "\0"}.items():
        (tmp_path / name).write_text(text)
    attempt_folders.inspect(str(tmp_path), values, checkpoint)
    assert {path.name: path.read_text() for path in tmp_path.glob("[!.]*")} == left


def test_a_short_secret_is_refused_before_anything_runs(bench, monkeypatch):
    monkeypatch.setenv("PIN", "12345")
    with pytest.raises(InputError, match="the secret PIN is shorter than 6"):
        bench.run("{secrets: PIN, run: 'touch log'}")
    assert os.listdir() == ["c.yaml"]


def test_a_folder_that_holds_other_things_keeps_its_mode_but_not_the_results_in_it(tmp_path):
    tmp_path.chmod(0o755)
    for name in ("journal.jsonl", "notes"):
        (tmp_path / name).touch(0o644)
    access.close_to_others(tmp_path)
    assert {path.name for path in (tmp_path, *tmp_path.iterdir()) if path.stat().st_mode & 0o077} == {
        tmp_path.name,
        "notes",
    }


CAMPAIGN = """
    sites: {local: SITE}
    tasks:
      make:
        secrets: PIN
        checkpoint: true
        retries: 1
        workdir: ${{ run.dir }}
        run: |
          if [ ! -e state ]; then echo 91$PIN >state; echo first 91$PIN; exit 1; fi
          [ "$(cat state)" = 91$PIN ] && echo then 92$PIN
        metrics: {first: 'first (\\d+)', state: {regex: '\\d+', file: state}}
      use:
        needs: make
        run: echo read $(($(cat ${{ needs.make.dir }}/state) + 1000000)); cat ${{ needs.make.dir }}/stdout
        metrics: {read: 'read (\\d+)', then: 'then (\\d+)'}
    """


def own_metrics(row):
    return {name: value for name, value in row["metrics"].items() if not name.endswith(("_s", "_bytes"))}


@SITES
def test_checkpoints_and_dependent_runs_read_what_was_written_and_nothing_keeps_it(bench, monkeypatch, site):
    monkeypatch.setenv("PIN", "234567")
    campaign = CAMPAIGN.replace("SITE", site)
    make, use = bench.run(campaign)
    assert own_metrics(make) == {"first": 91234567, "state": 91234567}
    assert own_metrics(use) == {"read": 92234567, "then": 92234567}
    assert holders(bench.folder, "234567") == [str(bench.results / "journal.jsonl")]  # in those metrics
    assert stat.S_IMODE(bench.results.stat().st_mode) == 0o700

    monkeypatch.setenv("PIN", "765432")
    journal = (bench.results / "journal.jsonl").read_bytes()
    with pytest.raises(InputError, match=r"other runs need .*/state holds the secret PIN, which has another value"):
        bench.run(campaign.replace("+ 1000000", "+ 2000000"))
    changed = campaign.replace("first: 'first", "second: 'then")
    with pytest.raises(InputError, match=r"holds the secret PIN, which has another value.*--fresh"):
        bench.run(changed)
    assert (bench.results / "journal.jsonl").read_bytes() == journal
    monkeypatch.setenv("PIN", "234567")
    make, _ = bench.run(changed)
    assert make["attempts"] == 2 and make["metrics"]["second"] == 92234567


@pytest.mark.slow
def test_a_needed_folder_is_masked_again_after_a_crash_by_a_controller_with_no_secrets(bench, monkeypatch):
    monkeypatch.setenv("PIN", "hunter2")
    bench.write("""
        tasks:
          make: {secrets: PIN, run: 'echo $PIN | tee "$BENCHYARD_RUN_DIR/key"'}
          use: {needs: make, run: 'wc -c <"${{ needs.make.dir }}/key" >log; sleep 100'}
        """)
    controller = bench.start("run")
    wait_for(bench.lines)
    assert "hunter2" not in bench.cli("logs").stdout
    kill([controller.pid])
    controller.communicate()
    assert len(holders(bench.results, "hunter2")) == 2
    monkeypatch.delenv("PIN")
    bench.cli("cancel")
    assert not holders(bench.results, "hunter2")


@pytest.mark.slow
def test_a_job_that_ends_with_no_controller_is_masked_and_is_judged_once_the_secret_is_there(farm, bench, monkeypatch):
    monkeypatch.setenv("PIN", "234567")
    farm.write("""
        secrets: PIN
        metrics: {n: 'n=(\\d+)'}
        run: echo >>SHARED/log; until [ -e SHARED/go ]; do sleep 0.05; done; echo n=91$PIN | tee $BENCHYARD_RUN_DIR/f
        """)
    controller = farm.start()
    wait_for(farm.lines)
    kill([controller.pid])
    controller.communicate()
    (farm.shared / "go").touch()
    wait_for(lambda: [path.read_text() for path in bench.results.glob("runs/*/*/f")] == ["n=91******\n"])
    wait_for(lambda: any('"ended"' in log.read_text() for log in bench.results.glob("work/leases/*/logs/*")))
    monkeypatch.delenv("PIN")
    bench.cli("cancel")
    (row,) = bench.rows()
    assert row["status"] == "failed" and "the secret PIN, which is not set" in row["message"]
    monkeypatch.setenv("PIN", "234567")
    (row,), _ = farm.run()
    assert (row["status"], row["metrics"]["n"], len(farm.lines())) == ("passed", 91234567, 1)


@pytest.mark.parametrize(("is_checkpoint", "state"), [(True, "hunter2"), (False, "*******")])
def test_a_full_disk_does_not_spoil_a_checkpoint_with_masks_that_cannot_be_undone(
    tmp_path, monkeypatch, is_checkpoint, state
):
    def write_on_full_disk(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    for name in ("stdout", "state"):
        (tmp_path / name).write_text("hunter2")
    monkeypatch.setattr("benchyard.agent.protocol.folders.write", write_on_full_disk)
    with pytest.raises(OSError, match="No space"):
        masking.mask_folder(str(tmp_path), Secrets({"S": "hunter2"}), is_checkpoint=is_checkpoint)
    assert [(tmp_path / name).read_text() for name in ("stdout", "state")] == ["*******", state]
