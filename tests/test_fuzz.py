"""Whatever a parser of ours is given, it answers or raises one of our errors. `--fuzz N` tries N times as much."""

import asyncio
import json
import logging
import shutil
import subprocess
from pathlib import Path

import pytest
from support import import_samples, kube_replies, lsf_replies, program_outputs, sample_traces
from support.bench import CHECKOUT
from support.front_ends import ScriptedFrontEnd, submit_command
from support.fuzzing import Fuzzer, mutated, save
from support.judged import parsed
from support.nights import Nights
from support.repositories import with_two_revisions
from support.shell_cases import AWKWARD, CASES, SHELLS
from support.sites import site_of

import benchyard
from benchyard import InputError, ResultsError, SiteError
from benchyard.agent.rules.quoting import fill, quote
from benchyard.api.history import HistoryReport, SeriesChoice
from benchyard.campaign.sites import Sites
from benchyard.errors import Place
from benchyard.importers import aistore, flagperf, paasage, sbatch
from benchyard.importers.draft import Draft
from benchyard.model.plan import Resources
from benchyard.providers import registry
from benchyard.providers.abilities import EndReports, Inventory
from benchyard.providers.base import Job, JobRequest, NodeSize, Submission
from benchyard.providers.jobs import scripts as jobscripts
from benchyard.providers.jobs import shapes
from benchyard.providers.queries import checked
from benchyard.text.placeholders import Template, late
from benchyard.text.values import Lookup, read, spell
from benchyard.traces.formats import detection, tiresias
from benchyard.traces.formats.cluster_file import read_nodes

pytestmark = pytest.mark.timeout(0)  # each case has a limit of its own


@pytest.fixture
def fuzz(request, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    caplog.set_level(logging.ERROR, "benchyard")
    return Fuzzer(request.config.getoption("fuzz"))


CAMPAIGN = """\
name: sound
seed: 3
include: base.yaml
sites: {here: {provider: local, slots: 2, vars: {cc: gcc}}}
env: &env {A: "${{ run.seed }}"}
tasks:
  build:
    params: [{opt: [0, 2]}, {opt: 3, "a, b": [[1, [x, y]]]}]
    inputs: ["*.csv"]
    run: [cc, "-O${{ opt }}", "${{ b }}"]
    templates: {job: job.in}
  use:
    needs: [build]
    site: here
    params_file: p.csv
    params:
      n: {from: 1, to: 4, times: 2}
      app: {cases: {ft: {k: {from: 1, to: 9, count: 2, scale: log}}, sp: {f: {glob: "*.in"}}}}
    vars: {half: "${{ n // 2 }}", all: [1, "${{ half }}"]}
    where: n < 4 and app in ['ft', 'sp']
    env: {<<: *env, B: "${{ f'{n:02d}' }}"}
    run: |
      ${{ needs.build.dir }}/x "${{ all }}" $(( ${{ n }} )) ${{ raw(cc) }}
    timeout: 1h30m
    repeat: ${{ n }}
    resources: {cpus: 1, memory: 1G}
    fail_patterns: ['bad ${{ app }}']
    metrics: {m: '(\\d+)', j: {json: a.b, file: o.json}, e: {expr: m / n}}
    overrides: [{when: half > 0, vars: {half: 7}, retries: 1}]
"""
MEASURED = """\
params: {n: [1, 2], all: [[a, b]]}
run: prog ${{ n }}
shell: sh -e
launch: per-rank
resources: {nodes: 2, ranks: 4, gpus: 1, licences: {solver: 2}, walltime: 01:30:00, options: [-x], exclusive: true}
container: {image: "base:1", mounts: ["/a:/b:ro"], shm: 1G}
repeat: {min: 3, max: 9, precision: 5%}
monitors: [cpu, memory]
tune: {governor: performance, frequency: 2GHz, turbo: false}
checkpoint: true
parsers: [hpl, osu]
metrics:
  t: {regex: '(?P<size>\\d+) (\\S+)', by: size, take: mean, unit: us, better: lower, expect: {max: 2ms, rows: [8]}}
  hpl_gflops: {expect: {value: peers, tolerance: 5%, min: "${{ n }} TFLOPS"}}
  wall_s: {expect: {value: 1.5, tolerance: 20 ms}}
"""
PINNED = """\
sites: {rack: {provider: ssh, hosts: ["n[1-5]"]}}
site: rack
tasks:
  one: {params: {node: {hosts: each, sample: 3}}, run: a, resources: {hosts: ["${{ node }}"], nodes: 1}}
  two: {params: {"a, b": {hosts: pairs, sample: 6}}, run: a, launch: mpi, resources: {exclusive: false}}
  any: {params: {k: [1, 2]}, run: a, resources: {hosts: ["n[4-5]", "n${{ k }}"]}}
"""
SERVED = """\
params: {workers: [1, 8], clients: [1, 4]}
env: {A: a, B: "${{ clients }}", C: "${{ run.seed }}"}
host_setup: make
service:
  run: ./server --workers ${{ workers }} --port $SERVICE_PORT $A
  ready: {http: /health, pattern: 'up ${{ workers }}', command: [probe, -q], timeout: 90s}
  restart: never
  env: {D: "${{ workers }}"}
  workdir: sub
  container: {image: "server:1"}
  resources: {nodes: 0, cpus: 2, gpus: 1, memory: 1G}
run: load ${{ clients }}
monitors: [process]
overrides: [{when: workers > 1, service: ./other}]
"""
SEARCHED = """\
vars: {limit: 9, most: 20}
tasks:
  build: {params: {opt: [0, 2]}, run: "cc ${{ opt }}"}
  tune:
    needs: build
    params: {opt: [0, 2], size: [1K, 2K], n: {from: 1, to: 1e9}, app: {cases: {a: {"k, l": [[1, 2]]}, b: }}}
    where: n > opt and size != '3K'
    run: a ${{ n }}
    metrics: {t: '(\\d+)'}
    search: {minimize: [t], maximize: wall_s, budget: "${{ most }}", subject_to: [t < limit], for_each: size, seed: 1}
  again:
    needs: tune
    params: {size: [1K], m: [1, 2]}
    run: a ${{ needs.tune.params.n }} ${{ needs.tune.metrics.t }} ${{ needs.tune.dirs }}
    search: {minimize: wall_s, budget: 1h, for_each: [size], finalists: 2, final_repeat: 3}
"""
TABLES = [
    'opt,note\n0,"a, b"\n2,\n',
    "sep=;\nSizes\n\n;Opt;note\n;1;1.5\n# gone\n;2;x\n;Total;3\n",
]
SITES = """\
rack: {provider: ssh, hosts: ["al@n[01-04,7]", "h:22"], slots: cores, gpus: [0, 1], lost_after: 60s, root: /s}
slurm: {provider: slurm, login: al@front, queue: q, walltime: 1-00:00:00, pack: true, slots: 2, options: [-x]}
farm: {provider: lsf, account: p, max_jobs: 9, array_limit: 5, poll: 2s, python: python3, vars: {a: [1]}}
grid:
  provider: oar
  nodes: {min: 1, max: 4}
  start: 2027-01-05 19:00:00
  properties: a=1
  deploy: {image: debian12-min, min_nodes: 2}
cloud: {provider: kubernetes, image: a, node_selector: {a: b}, tolerations: [{key: a}], patch: {spec: {a: [{name: b}]}}}
both: {provider: pool, sites: [rack, slurm]}
"""
EXPRESSIONS = [
    "${{ (n + 1) * 2 ** 3 // 4 % 5 - 6 / 7 << 1 if False else -n >> 1 | 2 & ~3 }}",
    "${{ f'{n:02d}-{v!s:>{n}}' + '%5.2f' % 1.5 + format(n, 'x') * 2 }}",
    "${{ '-'.join(sorted(name.upper().split('A')))[1:-1:2].replace('B', 'cc').strip() }} and ${{ '${{' }}",
    "${{ [min(all), max(1, 2), sum(range(1, 9, 2)), round(v, 1), int('7', 8), len(map[n])] }}",
    "${{ ceil(log(sqrt(exp(v)), 2)) in [0, 1] and not (flag or class is None) and {'a': (1, 2)}['a'][0] }}",
    "${{ raw(stem(basename(name))) }} ${{ needs.a-b.dir }} ${{ float(str(abs(n))) != bool(any(all)) }}",
]
SCOPE = {"n": 2, "v": read("1.10"), "name": "a/b.c", "all": (1, 2), "flag": read("no"), "class": None}
SCOPE |= {"map": Lookup({"2": "x"}), "needs.a-b.dir": late("needs.a-b.dir")}


def plan(campaign, table=TABLES[0]):
    save("warmup: 1", "base.yaml"), save("${{ opt }}", "job.in"), save(table, "p.csv")
    benchyard.load(save(campaign, "c.yaml")).plan()


def test_campaign_files(fuzz):
    fuzz.mutate(plan, [CAMPAIGN, MEASURED, SERVED], 100, InputError)


def test_pinned_runs(fuzz):
    fuzz.mutate(plan, [PINNED], 60, InputError)


def test_searches(fuzz):
    fuzz.mutate(plan, [SEARCHED], 30, InputError)


def test_git_revisions(fuzz, tmp_path):
    with_two_revisions(tmp_path)
    entries = ["{git: [old, 'main@{0}^', worktree], repo: ., submodules: false}", "{git: main~1..HEAD}"]
    fuzz.mutate(plan, [f"params: {{r: {entry}}}\nrun: a ${{{{ r.dir }}}}" for entry in entries], 20, InputError)


def test_parameter_tables(fuzz):
    fuzz.mutate(lambda table: plan("params_file: p.csv\nrun: a ${{ opt }}", table), TABLES, 50, InputError)


def test_files_of_harnesses(fuzz):
    names = ["gbench-repetitions.json", "gbench-aggregates.json", "gbench-console.txt", "pytest-benchmark-rounds.json"]
    names += ["gobench-packages.txt", "gobench-events.txt", "pyperf-two.json", "hyperfine-failure.json"]
    names += ["criterion-colours.txt", "criterion-libtest.txt"]
    texts = [(CHECKOUT / "tests" / "outputs" / name).read_text() for name in names]
    primary = {"score": 2, "scoreUnit": "us/op", "rawDataHistogram": [[[[1, 3], [5, 1]], [[3, 2]]]]}
    texts.append(json.dumps([{"benchmark": "a", "mode": "sample", "params": {"n": "1"}, "primaryMetric": primary}]))

    def compare(text):
        rows = benchyard.compare_files(save(text, "new.json"), "new.json")
        json.dumps([rows, rows.notes], allow_nan=False, ensure_ascii=False).encode()

    fuzz.mutate(compare, texts, 60, InputError)


@pytest.mark.parametrize("parser", program_outputs.PARSERS)
def test_outputs_of_known_programs(fuzz, parser):
    def judge(text):
        result = parsed(parser, text.replace("\udcff", "\ufffd"))
        json.dumps([result.metrics, result.message], allow_nan=False, ensure_ascii=False).encode()

    fuzz.mutate(judge, program_outputs.samples(parser), 15, InputError)


def test_site_files(fuzz):
    def describe_jobs(text):
        for site in Sites(registry).choose(save(text, "s.yaml")):
            if site.has_scheduler:
                registry.site_of(site.name, registry.targets(site)[0])
                shape = shapes.shape_of(site, Resources())
                job = jobscripts.JobScripts(site, "c", "/r", "id").submission("benchyard-id-1", shape, 1, 0)
                assert all(isinstance(word, str) for word in submit_command(registry.scheduler(site), job).argv)

    fuzz.mutate(describe_jobs, [SITES], 100, (InputError, SiteError))


def test_expressions(fuzz):
    def expand(text):
        template = Template(text.replace("\0", "").replace("\udcff", ""), Place("c"))  # no file gives these two
        for placeholder in template.placeholders:
            placeholder.check_names(SCOPE)
        spell(template.value(SCOPE)).encode()

    fuzz.mutate(expand, EXPRESSIONS, 300, InputError)


def test_placeholders_in_damaged_scripts(fuzz):
    """These are never run."""

    def expand(text):
        template = Template(text.replace("\0", "").replace("\udcff", "").replace("§", "${{ n }}"), Place("c"))
        for placeholder in template.placeholders:
            placeholder.check_names(["n"])
        for value in ("7", "a'\"\\\nEOF\n", (), late("n")):
            template.script({"n": value})

    fuzz.mutate(expand, [script for script, _ in CASES["bash"]], 80, InputError)


def script(rng, depth):
    """Shell code whose output holds each placeholder's value whole. It only prints."""

    def some(*choices):
        parts = (rng.choice(choices) for _ in range(rng.randint(1, 3)))
        return "".join(part if isinstance(part, str) else part() if depth else "§" for part in parts)

    def braces():
        return f"$( {script(rng, depth - 1)}\n)"

    def ticks():
        return "`" + script(rng, depth - 1).replace("\\", "\\\\").replace("`", "\\`") + "\n`"

    def text():
        return some("§", "§", "a", " ", "$v", "${v}", "\\$", "\\\\", "\\\n", "#", "${u:-§}", '${u:-"§"}', braces, ticks)

    def word():
        quoted = "'§'", "'a\"\\§$'", '"§"', lambda: f'"{text()}"', lambda: f'"{text()}"'
        return some("§", "§", "a", "=", "$v", "\\ ", "\\'", "${u:-§}", "${u:-'§'}", *quoted)

    def document():
        end, dash = f"EOF{depth or ''}", rng.choice(["", "-"])
        if rng.random() < 0.5:
            return f"cat <<{dash}{end}\n{text()}\n\t{text()}.\n{end}\n:"
        return f"cat <<{dash}'{end}'\n" + some("§", "E", "\n", "\t", "\\", "$v", "'", "`:`") + f"§.\n{end}\n:"

    return rng.choice(
        [
            lambda: f"p {word()} {word()}",
            lambda: f'x={word()}; p "$x" # it\'s § `:`\n:',
            lambda: f"case {word()} in (none) ;; *) p {word()};; esac",
            lambda: f'for x in {word()}; do (p "$x") && {{ p {word()}; }}; done',
            document,
        ]
    )()


@pytest.mark.parametrize("shell", SHELLS)
def test_values_in_nested_scripts_arrive_exactly(fuzz, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")

    def run(case):
        text, value = case
        template = Template(text.replace("§", "${{ n }}"), Place("c"))
        scripts = [template.script({"n": "Zq9"}), template.script({"n": value})]
        try:
            scripts.append(fill(template.script({"n": late("n")}), {"n": value}))
        except ValueError as error:
            raise InputError(str(error)) from None
        prelude = "v=V; unset u; p() { printf '<%s>' \"$@\"; }\n"
        code = prelude + "".join(f"(eval {quote(each)}); printf '\\0'\n" for each in scripts)
        done = subprocess.run([*SHELLS[shell], "-c", code], capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
        harmless, *outputs, _ = done.stdout.decode(errors="replace").split("\0")
        assert (outputs, done.stderr) == ([harmless.replace("Zq9", value)] * 2, b"")

    fuzz.generate(run, lambda rng: (script(rng, 2), "".join(rng.choices(AWKWARD, k=2))), 15, InputError)


def oar_job(state, **more):
    times = {"startTime": 1798176017, "stopTime": 1798176117, "scheduledStart": 1798176017, "walltime": 60}
    return {"name": "by-1", "state": state, "message": "R=1,W=0:1:0", "exit_code": None, **times, **more}


def lsf_job(number, state, **more):
    record = {"JOBID": number, "JOBINDEX": "0", "JOB_NAME": "by-1", "STAT": state, "EXEC_HOST": "2*a:b"}
    return record | {"RUN_TIME": "3 second(s)", "RUNTIMELIMIT": "1.0/host", "MAX_MEM": "5 Mbytes", **more}


def items(*found):
    return json.dumps({"items": found})


# For each scheduler, what it prints for a command that holds these words.
REPLIES = {
    "slurm": {
        "sbatch": "7;lab\n",
        "squeue": "4_[2-5:1,8%2]|4|PENDING||0:00|1:00:00|main|PartitionConfig|by-1\n"
        "4_1|5|RUNNING|n[001-002,004]|0:02|1-02:00:58|main|None|by-1\n6|6|COMPLETING|n1|0:02|0:00|main|TimeLimit|by-1\n",
        "sacct": "7|7|CANCELLED by 1|n[1-2]|00:00:03||by-1\n7.batch|7.batch|FAILED|n1|00:00:03|1.5K|batch\n",
        "%R|%l": "main|30:00\n",
        "--Node": "4+|n1|main*|idle|gpu:a100:2(S:0)\n",
        "scontrol": "MaxArraySize = 1001\nSchedulerParameters = max_array_tasks=50\n",
    },
    "oar": {
        "date": "1798176117 +0100\n/usr/share/zoneinfo/Europe/Paris\n",
        "oarsub": "[ADMISSION RULE] Set default walltime to 7200.\nOAR_JOB_ID=7\n",
        "-f -J": json.dumps(
            {"4": oar_job("Waiting"), "5": oar_job("Running"), "6": oar_job("Error")}
            | {"7": oar_job("Terminated", exit_code=768, events=[], assigned_network_address=["n1"])}
        ),
        "-J -p": json.dumps({"5": [{"network_address": "n1"}]}),
        "-J -e": json.dumps({"6": [{"type": "WALLTIME", "description": "[sarko] too long"}]}),
        "--gantt": json.dumps(
            {"resources": [], "jobs": {"5": oar_job("Running", start_time=9, queue_name="q", network_address=["n1"])}}
        ),
        "oarnodes": json.dumps({n: {"state": "Alive", "network_address": f"n{n}", "gpu": 1} for n in "12"}),
    },
    "lsf": {
        "bsub": "Job <7> is submitted to queue <normal>.\n",
        "bjobs": json.dumps(
            {
                "COMMAND": "bjobs",
                "RECORDS": [lsf_job("4", "PEND"), lsf_job("6", "RUN"), lsf_job("8", "EXIT", EXIT_CODE="3")],
            }
        ),
        "bhist": "Job <7>, Job Name <by-1>, User <bob>\nMon Jan  4 10:00:00: Dispatched to <2*a>, Effective\n"
        "Mon Jan  4 10:00:09: Exited with exit code 140.\nMon Jan  4 10:00:09: Completed <exit>; TERM_RUNLIMIT\n",
        "bparams": "  MAX_JOB_ARRAY_SIZE = 1000\n",
        "report": lsf_replies.report(),
    },
    "kubernetes": {
        "create": f"job.batch/{kube_replies.ID}\n",
        "jobs.batch,pods": items(
            *kube_replies.objects(kube_replies.running(), walltime_s=9),
            *kube_replies.objects(
                kube_replies.waiting("ImagePullBackOff", "no"), kube_replies.unplaced(), name=f"{kube_replies.PREFIX}b"
            ),
            *kube_replies.objects(kube_replies.over(1), failed="PodFailurePolicy", name=f"{kube_replies.PREFIX}c"),
        ),
        "events": items(
            kube_replies.event("Failed", "Failed to pull"),
            kube_replies.event("FailedCreate", kube_replies.QUOTA, of="Job"),
        ),
    },
}


@pytest.mark.parametrize("provider", REPLIES)
def test_scheduler_replies(fuzz, provider):
    job = (
        kube_replies.submission()
        if provider == "kubernetes"
        else Submission("by-1", JobRequest(most_nodes=2), "/job", "/r")
    )

    async def ask(changed):
        scheduler = registry.scheduler(site_of(provider))
        replies = REPLIES[provider] | changed
        front = ScriptedFrontEnd(replies, file_text=replies.get("report"))
        jobs = await checked(scheduler.poll(front, ""), list[Job])
        jobs += await checked(scheduler.poll(front, None, ["4_2", "6", "7"]), list[Job])
        if isinstance(scheduler, EndReports):
            jobs += await checked(scheduler.read_ends(front, "/r", [Job("5", "by-1", "running")]), list[Job])
        assert jobs or changed
        assert all(isinstance(text, str) for each in jobs for text in (each.id, each.name, each.reason, *each.hosts))
        if isinstance(scheduler, Inventory):
            sizes = await checked(scheduler.sizes(front, job.request), dict[str, NodeSize])
            assert all(size.cpus >= 0 for size in sizes.values())
        assert await checked(scheduler.array_limit(front), int) > 0
        assert await checked(scheduler.submit(front, job), list[str])

    def change(rng):
        words = rng.choice(list(REPLIES[provider]))
        return {words: mutated(REPLIES[provider][words], rng).replace("\udcff", "\ufffd")}

    with asyncio.Runner() as runner:
        runner.run(ask({}))
        fuzz.generate(lambda changed: runner.run(ask(changed)), change, 100, SiteError)


def test_trace_files(fuzz):
    samples = [
        sample_traces.PLAIN,
        "job_id;num_gpu;submit_time;duration;walltime;gpu_utilization\na;1;2027-01-05T10:00:00+01:00;0-00:00:04;9;50\n",
        sample_traces.SACCT,
        "; MaxNodes: 2\n; MaxProcs: 16\n"
        + sample_traces.swf(1, 9.5, 7, -1, 4)
        + sample_traces.swf(4, 3, 2, 1, status=2) * 2,
        sample_traces.batsim({"id": 1, "walltime": 3}, {"id": 2, "profile": "q"}, q={"seq": ["p", "p"], "repeat": 3}),
    ]
    fuzz.mutate(lambda text: tiresias.to_csv(detection.read(save(text, "t"))), samples, 300, InputError)


def test_cluster_files(fuzz):
    sample = "num_switch,num_node_p_switch,num_gpu_p_node,num_cpu_p_node,mem_p_node\n2,1,4,8,16\n1,2,8,8,\n"
    fuzz.mutate(lambda text: read_nodes(Path(save(text, "t"))), [sample], 50, InputError)


@pytest.mark.parametrize(
    ("importer", "sample"),
    [
        (aistore, import_samples.TESTRC),
        (flagperf, import_samples.HOST),
        (paasage, import_samples.CONF),
        (flagperf, import_samples.BASE_HOST),
        *((sbatch, script) for script in import_samples.BATCH_SCRIPTS.values()),
    ],
    ids=["aistore", "flagperf", "paasage", "flagperf-base", *import_samples.BATCH_SCRIPTS],
)
def test_importers_write_a_campaign_that_loads(fuzz, importer, sample):
    def convert(text):
        importer.convert(draft := Draft(Path(save(text, "source")), Path()))
        Path("c.yaml").write_text(draft.text())
        try:
            benchyard.load("c.yaml")
        except InputError as error:
            raise AssertionError(error) from None

    fuzz.mutate(convert, [sample], 50, InputError)


def test_accepted_levels(fuzz):
    nights = Nights()
    for value in [100] * 4 + [120] * 3:
        nights.run({1: value})
    report = HistoryReport.of_path("results/c", SeriesChoice((), None, None))
    report.gate(None, accept=True)

    def check(text):
        save(text, "results/c/accepted.jsonl")
        report.gate(0.05, accept=False)

    fuzz.mutate(check, [Path("results/c/accepted.jsonl").read_text()], 50, InputError)


def test_journals(fuzz):
    shutil.copytree(CHECKOUT / "tests/stored/format-1/folder", "folder", symlinks=True)

    def open_all(text):
        save(text, "folder/journal.jsonl")
        results = benchyard.open_results("folder")
        results.status(), results.export("csv"), results.export("junit"), results.summary()
        results.clean(dry_run=True)
        results.history()

    fuzz.mutate(open_all, [Path("folder/journal.jsonl").read_text()], 30, (InputError, ResultsError))
