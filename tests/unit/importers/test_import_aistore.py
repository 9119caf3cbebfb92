"""A testrc becomes the same runs, and is never run itself."""

import csv
import json
import os
import sys
from pathlib import Path

import pytest
from support.import_samples import TESTRC
from support.importing import SAVED_AS, imported, planned, refused, run_here

import benchyard

MAIN = """
import json, os, sys
print(json.dumps([sys.argv[1:], os.environ["shards"], os.environ.get("LAUNCHER", "")]))
folder = sys.argv[sys.argv.index("--workspace") + 1]
open(folder + "/checkpoint.pth.tar", "w").close()
with open(folder + "/result.json", "w") as file:
    json.dump({"epoch": {"val.total_ips": [50]} if "--evaluate" in sys.argv else {"train.total_ips": [10, 30]}}, file)
"""
LAUNCHER = """
import os, sys
at = sys.argv.index("./main_wl.py")
os.execve(sys.executable, [sys.executable, *sys.argv[at:]], os.environ | {"LAUNCHER": " ".join(sys.argv[1:at])})
"""


def test_the_sample_gives_its_90_runs_in_order_from_a_short_file(bench, shared_data):
    points = planned("aistore", shared_data / "aistore/testrc")
    with (shared_data / "aistore/expected_runs.csv").open() as file:
        expected = [{name: cell for name, cell in row.items() if name != "test"} for row in csv.DictReader(file)]
    assert [{"extra": "-"} | {name: str(value) for name, value in point.items()} for point in points] == expected
    text, notes = imported("aistore", shared_data / "aistore/testrc")
    assert len(text.splitlines()) < 80 and "rn50_testset1" in notes and "testrc:55: " in notes and "dgx18" in notes


@pytest.mark.slow
def test_the_benchmark_gets_what_the_pod_script_gave_it_and_users_text_as_text(bench, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    bench.write(MAIN, "main_wl.py")
    bench.write(LAUNCHER, "multiproc.py")
    odd = "/data/a=b; touch made *&{x}"
    text, notes = imported("aistore", bench.write(TESTRC.replace("/data/imagenet 64", f"'{odd}' 64", 1), "testrc"))
    assert f"testrc:8: no volume is known for {odd}" in notes
    rows = run_here(bench, text, (r"^container:\n(  .*\n)+", ""), ("^workdir: .*", ""))
    assert [row["metrics"]["images_per_s"] for row in rows] == [20, 20, 50]
    one, two, store = (json.loads(bench.output(row)) for row in rows)
    assert one[0][-1] == odd and one[1:] == ["", ""] and not os.path.exists("made")
    assert "-b 64 --epochs 2 --fp16 --training-only --lr 2.048 --optimizer-batch-size 128 " in " ".join(two[0])
    assert two[2].startswith("--nnodes 1 --node_rank 0 --master_addr ") and two[2].endswith(" --nproc_per_node 2")
    wanted = "webdataset -b 32 --epochs 1 --prof 10 --test-loaders --evaluate http://gate.invalid:80/v1/objects/bucket"
    assert store[0][-10:] == wanted.split() and store[1] == "a-{00..09}.tar"
    assert not list(bench.results.rglob("*.tar"))


def test_each_fill_order_gets_its_placement(bench):
    imported("aistore", bench.write(TESTRC, "testrc"))
    assert [point["site"] for point in benchyard.load("c.yaml").plan()] == ["spread", "spread", "pack"]


def test_lines_that_differ_in_any_field_keep_their_order(bench):
    lines = ["both a - /x 1 amp 1 1 -", "both b - /y 2 amp 1 1 -", "training a - no 1 amp 1 1 -"]
    lines += ["training a - 010 1 amp 1 1 worlds", lines[0]]
    body = "\n".join(["config_worlds=2x1,1x2", *lines])
    source = bench.write(f'enabled_sets=(on)\non="$(cat <<EOM\n{body}\nEOM\n)"', "testrc")
    found = [
        (p["datapath"], p["batchsize"], p["nodes"], p["mode"][0], "extra" in p) for p in planned("aistore", source)
    ]
    assert found == [
        (path, size, nodes, mode, path == "010")
        for path, size, modes in [("/x", 1, "ti"), ("/y", 2, "ti"), ("no", 1, "t"), ("010", 1, "t")]
        for nodes in (2, 1)
        for mode in modes
    ]
    assert "testrc:8: this test is on line 4 too" in imported("aistore", source)[1]


TYPED_AS = {
    "letter case": lambda text: text.replace("config_", "CONFIG_").replace("training", "Training").replace("1x", "1X"),
    "tabs and spaces": lambda text: text.replace("=1x1,1x2", " = 1x1, 1 x 2").replace(" 64 ", "\t64\xa0"),
    "comments": lambda text: text.replace(" 0 -\n", " 0 -  # it's $(new)\n# both x\n"),
    "one line": lambda text: "enabled_sets=('disk')\nenabled_sets+=(store)" + text[text.index("\ndisk=") :],
    "variables": lambda text: "host=gate.invalid\n" + text.replace("gate.invalid", "${host}"),
    "quoted marker": lambda text: text.replace("<<-EOM", "<< 'EOM'"),
    "unused mistake": lambda text: text + 'old="$(cat <<EOM\nnonsense\nEOM\n)"',
}


@pytest.mark.parametrize("form", [*SAVED_AS, *TYPED_AS])
def test_other_ways_to_keep_the_file_give_the_same_campaign(bench, form):
    expected = imported("aistore", source := bench.write(TESTRC, "testrc"))[0]
    source.write_bytes(SAVED_AS[form](TESTRC) if form in SAVED_AS else TYPED_AS[form](TESTRC).encode())
    assert imported("AIStore", source)[0] == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# Two sets", "touch made", "1: `touch made` is not an assignment"),
        ("# Two sets", "x=$(touch made)", "1: `$(touch made)` needs a shell"),
        ("/data/imagenet", "`touch made`", "8: `training pytorch - `touch made`"),
        ("/data/imagenet", "$DATA", "8: $DATA is not set in this file"),
        ("/data/imagenet", '"/data', "8: a quote on this line is never closed"),
        ('"store"', "\u201cstore\u201d", "4: this line has curly quotes"),
        ('"store"', "stor", '4: unknown set "stor". Did you mean "store"?'),
        (")\ndisk", "disk", "2: this list is never closed"),
        ("enabled_sets=(", "enabled_sets=()\nx=(", '4: `"disk"  # first` is not an assignment'),
        ("EOM\n)", ")", "6: this set never ends"),
        ('EOM\n)"', "EOM", '10: the line after EOM must be )"'),
        ("config_worlds=1x1,1x2", "", "6: the set disk has no worlds"),
        ("config_worlds", "worlds", "7: a setting is written config_NAME=VALUE"),
        ("1x1,1x2", "1x1,8", '7: "8" is not a world'),
        ("1x1,1x2", "1x1,1x1", "7: a world is listed twice"),
        ("    -    ", "config_late=1\n-", "9: a setting follows the set's first test"),
        ("training", "train", '8: unknown mode "train". Did you mean "training"?'),
        ("training", "\x1b[1mtraining", "8: '\\x1b[1mtraining pytorch"),
        ("fp16 2 0", "fp16 2", "8: this test has 8 fields, not 9"),
        (" 64 ", " 6.4 ", '8: batchsize must be a whole number, 1 or more, not "6.4"'),
        ("fp16", "pf16", '8: unknown cast "pf16"'),
        ("depthfirst", "depth", '14: unknown fill order "depth"'),
        ("=true", "=maybe", '15: unknown value "maybe"'),
        ("webdataset gate", "webdataset gat", '18: context: unknown name "gat". Did you mean "gate"?'),
        ("webdataset gate", "webdataset -", "18: webdataset needs a context"),
        ("# Two sets", "a=aaaaaaaaaa\n" + "a=$a$a$a$a$a$a$a$a$a$a\n" * 20, "4: this line is longer than the limit"),
        (TESTRC, "", " no set is enabled"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_line(bench, old, new, message):
    bench.write(TESTRC.replace(old, new, 1), "testrc")
    assert refused("aistore", "testrc").startswith(f"testrc:{message}")
    assert os.listdir() == ["testrc"]


def test_a_slip_in_a_settings_name_is_pointed_out(bench):
    notes = imported("aistore", bench.write(TESTRC.replace("fillorder", "fill_order"), "testrc"))[1]
    assert "testrc:14: config_fill_order has no effect. Did you mean config_fillorder?" in notes


@pytest.mark.slow
def test_the_command_writes_a_new_file_but_replaces_none(bench):
    bench.write(TESTRC, "testrc")
    done = bench.cli("import", "aistore", "testrc", "-o", "c.yaml")
    assert done.stdout == "" and done.stderr.startswith("Note: ") and len(benchyard.load("c.yaml").plan()) == 3
    assert "testrc exists already" in refused("aistore", "testrc", "-o", "testrc")
    assert "cannot read absent" in refused("aistore", "absent")
    assert "larger than the limit of 1 MiB" in refused("aistore", "/dev/zero")
