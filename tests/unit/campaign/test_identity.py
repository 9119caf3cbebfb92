"""What changes a run's id, and so makes `run` measure again, and what does not."""

import shutil

import pytest
from support.planning import outputs, run_ids

import benchyard
from benchyard.api.source import CampaignSource
from benchyard.campaign import point_templates
from benchyard.model.plan import digest

BASE = """\
sites: {other: {provider: local}}
params: {n: [1, 2], k: a}
vars: {flag: -x}
env: {A: a, B: b}
inputs: [data, job.sh]
templates: {job.conf: job.in}
run: sh job.sh ${{ n }} ${{ flag }} ${{ run.dir }} ${{ run.repeat + 1 }}
"""


@pytest.fixture(autouse=True)
def files(bench):
    for name in ("data/a.txt", "job.sh", "job.in"):
        bench.write("true\n", name)


def first_id(bench, text, **options):
    return run_ids(bench, text, **options)["c", ("k", "a"), ("n", 1)][0]


@pytest.mark.parametrize(("nodes", "kinds"), [("all", 2), ("2", 1)])
def test_the_number_of_a_sites_hosts_counts_only_for_a_run_on_all_of_them(bench, nodes, kinds):
    site = "sites: {s: {provider: ssh, hosts: '%s'}}\nsite: s\nresources: {nodes: %s}\nrun: 'true'"
    two, other_two, three = (run_ids(bench, site % (hosts, nodes))["c",][0] for hosts in ("a[1-2]", "b[1-2]", "a[1-3]"))
    assert two == other_two
    assert len({two, three}) == kinds


def edited(old, new):
    assert old in BASE
    return BASE.replace(old, new) if old else BASE + new


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[1, 2]", "[3, 2, 1]"),
        ("[1, 2]", "{from: 0, to: 1}"),
        ("{n: [1, 2], k: a}", "{k: 'a', n: 1}  # a comment"),
        ("{n: [1, 2], k: a}", "[{n: 1, k: a}, {n: 5, new: x}]"),
        ("{A: a, B: b}", "\n  B: b\n  A: a"),
        ("[data, job.sh]", "['*.sh', ./data/]"),
        ("run: ", "run: |\n  "),
        ("${{ flag }}", "-x"),
        ("{flag: -x}", "{flag: -x, unused: 1}"),
        ("", "where: n < 2"),
        ("", "repeat: 3\nwarmup: 1\nretries: 2"),
        ("", "timeout: 1h\nweight: 3"),
        ("", "pass_patterns: [a]\nfail_patterns: [b]\nmetrics: {m: '(\\d+)'}"),
        ("", "overrides: [{when: n == 2, run: other}]"),
        ("", "seed: 7\ncheckpoint: false"),
    ],
)
def test_an_edit_that_leaves_the_measurement_alone_keeps_the_id(bench, old, new):
    assert first_id(bench, edited(old, new)) == first_id(bench, BASE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sh job.sh", "bash job.sh"),
        ("run.repeat + 1", "run.repeat + 2"),
        ("run.dir", "host.name"),
        ("-x", "-y"),
        ("A: a", "A: c"),
        ("[data, job.sh]", "[job.sh]"),
        ("job.conf", "other.conf"),
        *[("", f"{key}: x") for key in ("setup", "teardown", "host_setup", "activate", "venv", "workdir", "shell")],
        ("", "secrets: [TOKEN]"),
        ("", "resources: {cpus: 2}"),
        ("", "checkpoint: true"),
        ("", "site: other"),
        ("", "overrides: [{when: n == 1, env: {C: c}}]"),
    ],
)
def test_an_edit_that_may_change_the_measurement_changes_the_id(bench, old, new):
    assert first_id(bench, edited(old, new)) != first_id(bench, BASE)


@pytest.mark.parametrize("name", ["job.sh", "job.in", "data/a.txt", "data/new.txt"])
def test_the_content_of_inputs_and_templates_counts_but_not_their_age(bench, name):
    before = first_id(bench, BASE)
    (bench.folder / "job.sh").touch()
    assert first_id(bench, BASE) == before
    bench.write("changed", name)
    assert first_id(bench, BASE) != before


def test_every_spelling_task_and_repeat_has_an_id_of_its_own(bench):
    found = run_ids(bench, "params: {n: [1.1, 1.10, A, a, -1, 1, 01]}\nrepeat: 2\nrun: x\ntasks: {t: , u: }")
    assert len({run_id for ids in found.values() for run_id in ids}) == 7 * 2 * 2


def test_set_gives_the_ids_that_editing_the_file_would(bench):
    assert run_ids(bench, BASE, set={"n": [1, 5], "flag": "-y"}) == run_ids(
        bench, edited("2]", "5]").replace("-x", "-y")
    )


def test_a_changed_run_changes_only_the_runs_that_need_it(bench):
    text = (
        "run: x\ntasks: {build: {params: {n: [1, 2]}, %s}, use: {needs: build, params: {n: [1, 2]}}, end: {needs: use}}"
    )
    before, after = run_ids(bench, text % ""), run_ids(bench, text % "overrides: [{when: n == 2, run: y}]")
    assert [key for key in before if before[key] != after[key]] == [("build", ("n", 2)), ("use", ("n", 2)), ("end",)]


def test_seeds_differ_by_point_and_repeat_and_outlast_a_changed_command(bench):
    text = "params: {n: [1, 2]}\nrepeat: 2\nrun: echo ${{ run.seed }}"
    seeds = outputs(bench, text)
    assert len(set(seeds)) == 4
    assert outputs(bench, text + "; true") == seeds
    assert set(outputs(bench, text + "\nseed: 1")).isdisjoint(seeds)


@pytest.mark.parametrize("inputs", [".", "'*'", "'**'"])
def test_a_moved_and_widened_campaign_runs_only_its_new_points(bench, monkeypatch, inputs):
    log = bench.folder.parent / "log"
    monkeypatch.setenv("BENCH_LOG", str(log))
    text = f"inputs: [{inputs}]\nparams: {{n: [1, 2]}}\nrun: echo ${{{{ n }}}} >> $BENCH_LOG"
    bench.run(text)
    bench.folder = shutil.copytree(bench.folder, bench.folder.parent / "moved here", symlinks=True)
    monkeypatch.chdir(bench.folder)
    assert [row["status"] for row in bench.run(text.replace("[1, 2]", "[3, 2, 1]"))] == ["passed"] * 3
    assert sorted(log.read_text().split()) == ["1", "2", "3"]


@pytest.mark.parametrize(
    "text",
    [
        "run: echo {a} '${{ a }}' \"${{ b }}\" x${{ a }}_${{ b }}.txt ${HOME} ${{ run.seed }} ${{ run.dir }}",
        "run: [cat, '${{ b }}', 'x${{ a }}_${{ b }}.txt']\nenv: {A: '${{ a }}', B: ' ${{ b }} '}\nworkdir: ${{ b }}",
        "run: echo $((${{ a }} + 1)) ${{ b }}\nsetup: ${{ raw(b) }}",
        "run: echo ${{ a * 2 }} ${{ b }} ${{ v }}\nvars: {v: 'x${{ a }}'}\ntemplates: {t: t.in}",
        "run: echo ${{ b }}\noverrides: [{when: a > 1, run: 'cat ${{ a }}${{ b }}', timeout: '${{ a }}s'}]",
        "run: echo ${{ b }}\nrepeat: ${{ a }}\nwhere: b != 'no'\nwrap: [env, 'B=${{ b }}']",
        "tasks:\n  one: {run: 'cat ${{ b }}'}\n  two: {needs: one, params: {c: [p, q]}, run: 'cat ${{ c }}'}",
    ],
)
@pytest.mark.parametrize("values", ["[x, no, 1.10, 007, 0.5, -, a/b:c]", "[x, 'y z', '', true, [1, 2], 'é{}']"])
def test_points_that_share_an_expansion_get_the_plan_that_their_own_would_give(bench, monkeypatch, text, values):
    bench.write("{0} ${{ a }} ${{ b }} }", "t.in")
    bench.write("", "x2_x.txt")
    bench.write(f"params: {{a: [1, 2, 03], b: {values}}}\n{text}")

    def plan():
        try:
            return CampaignSource.from_file("c.yaml").planner().build()
        except benchyard.InputError as error:
            assert "''" in values
            return str(error)

    shared = plan()
    monkeypatch.setattr("benchyard.campaign.task.TaskDefinition.only_inserted", lambda task: set())
    assert shared == plan()


def test_points_that_are_hashed_in_batches_get_the_digests_of_their_own_texts():
    identity = point_templates.form('{"é%s": "', has_marks=False) + '{0!s} {1!s} {2!s} {0!s}"}}'
    rows = [(n * 10**30 - 7, n / 4, f"w{n}") for n in range(-600, 601)]
    expected = [digest(identity.format(*row).encode()) for row in rows]
    assert point_templates.digests(identity, rows, point_templates.column_kinds(rows)) == expected
