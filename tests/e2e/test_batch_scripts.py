"""The directives of a script that a task runs are its resources."""

import re

import pytest
from support.planning import outputs, points, refusal, run_ids
from support.repositories import Repo

from benchyard.api.source import CampaignSource

TWO_NODES = "#!/bin/sh\n#SBATCH --nodes=2\nsrun hostname\n"
SITES = """
sites:
  slurm: {provider: slurm}
  packed: {provider: lsf, pack: true, slots: 2}
  held: {provider: slurm, nodes: 2, options: [--constraint=a]}
  rack: {provider: ssh, hosts: [a.invalid, b.invalid]}
  both: {provider: pool, sites: [slurm, rack]}
"""


def resources(bench, text, site="slurm"):
    plan = CampaignSource.from_file(bench.write(text + SITES)).planner(site).build()
    return [plan.settings_of(point).resources for point in plan.points]


@pytest.mark.parametrize(
    "task",
    [
        "run: ./jobs/job.sh",
        "run: [bash, -l, jobs/job.sh, a]",
        "run: A=1 /usr/bin/time -f %e -o t timeout 5m bash -o pipefail 'jobs/job.sh' a > out",
        "run: (cd /tmp; true); cd jobs && . ./job.sh",
        "run: bash < job.sh\nworkdir: jobs",
        "run: sh -c 'cd $SLURM_SUBMIT_DIR; $JOB'\nenv: {JOB: jobs/job.sh}",
        'run: bash "${{ run.dir }}/a.sh"\ntemplates: {a.sh: jobs/job.sh}',
        "run: bash a.sh\nworkdir: ${{ run.dir }}\ntemplates: {a.sh: jobs/job.sh}",
        "run: |\n  #SBATCH --nodes=2\n  srun hostname",
    ],
)
def test_a_script_is_found_however_it_is_started(bench, task):
    bench.write(TWO_NODES, "jobs/job.sh")
    assert resources(bench, task)[0].nodes == 2


@pytest.mark.parametrize(
    "run", ["cat ./job.sh", "sbatch --wait ./job.sh", "srun ./job.sh", "python3 -c ./job.sh", "'true # ./job.sh'"]
)
def test_a_script_that_is_only_named_asks_for_nothing(bench, run):
    bench.write(TWO_NODES, "job.sh")
    assert resources(bench, f"run: {run}")[0].nodes == 1


def test_each_point_has_its_own_script_and_directives(bench):
    bench.write(TWO_NODES, "a.sh")
    bench.write("true", "b.sh")
    bench.write("#SBATCH -N ${{ n }}\necho ${{ s }}", "job.in")
    sweep = "params: {s: [a, b], n: [3, 4]}\n"
    assert [asked.nodes for asked in resources(bench, sweep + "run: bash ${{ s }}.sh ${{ n }}")] == [2, 2, 1, 1]
    for run in ("${{ s }}", "timeout ${{ n }} ${{ s }}"):
        listed = f"params: {{s: [./a.sh, {bench.folder}/a.sh, ./b.sh], n: [3, 4]}}\nrun: {run}"
        assert [asked.nodes for asked in resources(bench, listed)] == [2, 2, 2, 2, 1, 1]
    assert "measure nothing" in refusal(bench, "params: {tool: [cat, sbatch]}\nrun: ${{ tool }} a.sh")
    for task in ("run: sh $BENCHYARD_RUN_DIR/j\ntemplates: {j: job.in}", "run: |\n  #SBATCH -N ${{ n }}\n  true"):
        assert [asked.nodes for asked in resources(bench, sweep + task)] == [3, 4, 3, 4]


def test_a_site_reads_its_own_schedulers_directives_of_several(bench):
    bench.write("#SBATCH -c 2\n#BSUB -n 3\n", "job.sh")
    assert [resources(bench, "run: ./job.sh", site)[0].cpus for site in ("slurm", "packed")] == [2, 3]


@pytest.mark.parametrize(
    ("script", "more", "site", "words"),
    [
        (TWO_NODES, "resources: {nodes: 1}", "slurm", "does not agree with `nodes`"),
        (TWO_NODES, "launch: per-node", "slurm", "both start the processes"),
        (TWO_NODES, "", "local", "`srun` would not see this request"),
        (TWO_NODES, "", "both", "`srun` would not see this request"),
        ("#\n#SBATCH -N 2\n./app", "", "rack", "would run on one node"),
        ("#\n#SBATCH -n 2\nmpirun ./app", "", "local", "`mpirun` would not see"),
        ("#\n#BSUB -n 2\nmpirun ./app", "", "packed", "no `slots`"),
        ("#\n#SBATCH --hint=nomultithread", "", "packed", "may change the result"),
        ("#\n#SBATCH -C b", "", "held", "one reservation"),
    ],
)
def test_what_the_task_or_the_site_cannot_give_is_refused_with_the_line(bench, script, more, site, words):
    bench.write(script, "job.sh")
    message = refusal(bench, f"run: ./job.sh\n{more}{SITES}", site=site)
    assert message.startswith("job.sh:2: ") and words in message


def test_a_reservation_may_make_the_scripts_choice_and_a_launch_may_spread_it(bench):
    bench.write("#SBATCH -N 2 -C a --qos=long", "job.sh")
    assert resources(bench, "run: ./job.sh", "held")[0].nodes == 2
    bench.write("#SBATCH -N 2 --qos=long", "job.sh")
    assert resources(bench, "run: ./job.sh\nlaunch: per-node", "rack")[0].options == ()


def test_inline_directives_and_templates_are_blamed_by_their_own_lines(bench):
    assert "c.yaml:3: " in refusal(bench, "run: |\n  #SBATCH -N 1\n  #SBATCH -a 1-2\n  true")
    bench.write("#!/bin/sh\n#SBATCH -a 1-2", "job.in")
    assert refusal(bench, "run: sh ${{ run.dir }}/j\ntemplates: {j: job.in}").startswith("job.in:2: ")


def test_two_scripts_in_one_run_must_agree(bench):
    bench.write("#SBATCH -c 1", "a.sh")
    bench.write("#SBATCH -c 2", "b.sh")
    assert "other resources than a.sh" in refusal(bench, "run: ./a.sh; ./b.sh")


@pytest.mark.parametrize(
    "run", ["sbatch a.sh", "bsub < a.sh", "[/opt/bin/qsub, a.sh]", "make; oarsub -S ./a.sh; echo queued"]
)
def test_a_run_that_only_submits_is_refused(bench, run):
    assert "measure nothing" in refusal(bench, f"run: {run}")


@pytest.mark.parametrize("run", ["bsub -K a", "qsub -sync y a", "sbatch a; ./wait", "command sbatch a", "gsub a"])
def test_a_submission_that_is_waited_for_or_meant_stays(bench, run):
    assert points(bench, f"run: {run}") == [{}]


def test_only_a_script_with_directives_changes_the_run_ids(bench):
    task = "run: ./job.sh\ninputs: data"
    bench.write("", "data")
    with_no_script = run_ids(bench, task)
    bench.write("##SBATCH -c 1\ncd $SLURM_SUBMIT_DIR", "job.sh")
    assert run_ids(bench, task) == with_no_script
    bench.write("#SBATCH -c 1\ncd $SLURM_SUBMIT_DIR", "job.sh")
    assert run_ids(bench, task) != with_no_script


@pytest.mark.slow
@pytest.mark.parametrize("site", ["{}", "{root: ../root}", "{python: none, root: ../root}"])
def test_the_submit_folder_leads_to_the_inputs_and_the_script_learns_its_size(bench, site):
    bench.write("in\n", "data")
    names = ["SLURM_SUBMIT_DIR", "LS_SUBCWD", "OAR_WORKDIR"]
    reads = "".join(f"cd /; cd ${name}; cat data\n" for name in names)
    bench.write(f"#SBATCH -c 1\n{reads}echo $SLURM_CPUS_PER_TASK; env | grep -c ^SLURM_N || :", "job.sh")
    assert outputs(bench, f"run: sh job.sh\ninputs: data\nsites: {{local: {site}}}") == ["in\nin\nin\n1\n0"]


@pytest.mark.slow
def test_a_script_too_large_for_this_machine_is_skipped(bench):
    (row,) = bench.run("run: |\n  #SBATCH -c 9999\n  true")
    assert (row["status"], row["cause"]) == ("skipped", "infeasible")


@pytest.mark.slow
def test_a_script_for_lsf_sees_all_its_hosts(bench, farm):
    bench.write(
        '#BSUB -n 2 -R "span[ptile=1]" -J mine -o mine.out\ncd /; cd $LS_SUBCWD; ls job.sh; echo $LSB_HOSTS', "job.sh"
    )
    (row,) = bench.run("run: bash job.sh", site="here")
    assert len(set(row["hosts"])) == 2 and bench.output(row).split() == ["job.sh", *row["hosts"]]


@pytest.mark.parametrize(
    "task", ["run: sh ${{ rev.dir }}/jobs/job.sh", "run: cd jobs; ./link\nworkdir: ${{ rev.dir }}"]
)
def test_each_revision_has_the_directives_of_its_own_script(bench, task):
    repo = Repo(bench.folder)
    repo.commit(**{"jobs/job.sh": "true"})
    (bench.folder / "jobs/link").symlink_to("job.sh")
    repo.git("add", "jobs/link")
    repo.commit()
    commit = repo.commit(**{"jobs/job.sh": TWO_NODES})
    bench.write("#SBATCH -N 3", "jobs/job.sh")
    text = f"params: {{rev: {{git: [main~1, main, worktree]}}}}\n{task}"
    assert [asked.nodes for asked in resources(bench, text)] == [1, 2, 3]
    assert re.match(rf"{commit[:12]}:jobs/(job.sh|link):2: ", refusal(bench, text))


def test_the_submit_folder_of_a_script_that_starts_in_a_revision_is_that_revision(bench):
    Repo(bench.folder).commit(data="committed", job="#SBATCH -c 1\ncd /; cd $SLURM_SUBMIT_DIR; cat data")
    bench.write("changed", "data")
    assert outputs(bench, "params: {rev: {git: main}}\nworkdir: ${{ rev.dir }}\nrun: sh job") == ["committed"]


@pytest.mark.parametrize(
    ("task", "is_checked"),
    [
        ("run: /nowhere/job.sh", True),
        ("run: cd $SCRATCH; sh ../plain.sh", True),
        ("params: {n: [1, 2]}\nrun: ./job-${{ n }}", True),
        ("run: /nowhere/job.sh\nresources: {nodes: 1}", False),
        ("run: ./plain.sh; /bin/true; python3 -m venv; perl -e 1", False),
        ("run: sh ${{ run.dir }}/a\ntemplates: {a: plain.sh}", False),
        ("params: {tool: [gzip, xz]}\nrun: ${{ tool }} ./data", False),
    ],
)
def test_hosts_look_only_at_files_that_planning_could_not_read(bench, task, is_checked):
    bench.write("true", "plain.sh")
    planner = CampaignSource.from_file(bench.write(task)).planner("local")
    planner.build()
    assert ("unread_scripts" in planner.order(0, "id", 1, 1)) is is_checked


MADE_LATER = """
    inputs: [two, plain]
    tasks:
      build:
        run: cp two plain /bin/true ${{ run.dir }}
      needed: {needs: build, run: 'sh "${{ needs.build.dir }}/two" needed'}
      step: {setup: 'cp two ${{ run.dir }}/job', run: 'sh ${{ run.dir }}/job step'}
      entered: {activate: 'export AWAY="$FOLDER/a b"', run: 'cd "$AWAY" && sh ./late entered'}
      itself: {run: 'cp two made; sh made itself'}
      stated: {needs: build, run: 'sh ${{ needs.build.dir }}/two stated', resources: {nodes: 1}}
      plain: {needs: build, run: 'sh ${{ needs.build.dir }}/plain'}
      binary: {needs: build, run: '${{ needs.build.dir }}/true'}
    sites:
    """


@pytest.mark.slow
@pytest.mark.parametrize("site", ["{}", "{python: none, root: ../root}"])
def test_a_script_with_directives_that_only_the_host_can_read_fails_its_run(bench, site):
    bench.write(f"#!/bin/sh\n#SBATCH -N 2\necho $1 >> {bench.folder}/log", "two")
    bench.write("true\n#OAR -l nodes=2", "a b/late")
    bench.write("#TODO\n#$x\ntrue\n#SBATCH -N 2\ncat <<END\n#OAR -l nodes=2\nEND", "plain")
    rows = {row["task"]: row for row in bench.run(f"{MADE_LATER}  local: {site}\n    env: {{FOLDER: {bench.folder}}}")}
    failed = {task: row["cause"] for task, row in rows.items() if row["status"] != "passed"}
    assert failed == dict.fromkeys(["needed", "step", "entered", "itself"], "setup")
    assert rows["entered"]["message"].startswith("./late has a scheduler's directive in line 2")
    assert all("`resources`" in rows[task]["message"] for task in failed)
    if site == "{}":
        assert set(bench.lines()) == {"itself", "stated"}
