"""Reading a task's `service`: what counts for a run's id, what a run asks for, and what is refused."""

import pytest
from support.planning import refusal, run_ids

from benchyard.api.source import CampaignSource


def settings_of(bench, text):
    plan = CampaignSource.from_file(bench.write(text)).planner(None, None, None).build()
    return [plan.settings_of(point) for point in plan.points]


@pytest.mark.parametrize(
    ("service", "is_same"),
    [
        ("./server", True),
        ("{run: ./server, restart: round, ready: {timeout: 1h}}", True),
        ("./server -x", False),
        ("{run: ./server, restart: never}", False),
        ("{run: ./server, env: {A: b}}", False),
        ("{run: ./server, ready: {http: /}}", False),
        ("{run: ./server, resources: {cpus: 1}}", False),
        ("{run: ./server, container: {image: a}}", False),
    ],
)
def test_the_service_is_part_of_a_runs_id(bench, service, is_same):
    plain = run_ids(bench, "run: load\nservice: {run: ./server}")
    assert (run_ids(bench, f"run: load\nservice: {service}") == plain) is is_same


@pytest.mark.parametrize(
    ("more", "count"),
    [
        ("", 1),
        ("env: {N: '${{ n }}'}", 1),
        ("env: {THREADS: '${{ n }}'}", 2),
        ("env: {OMP_NUM_THREADS: '${{ n }}'}", 2),
        ("env: {PATH: 'build-${{ n }}/bin:/bin'}", 2),
        ("host_setup: make N=${{ n }}", 2),
        ("workdir: build-${{ n }}", 2),
        ("workdir: ${{ run.dir }}", 1),
        ("container: {image: 'a:${{ n }}'}", 2),
    ],
)
def test_what_a_service_takes_over_from_its_task_tells_its_instances_apart(bench, more, count):
    found = settings_of(bench, "params: {n: [1, 2]}\nrun: load $N $THREADS\nservice: ./server $THREADS\n" + more)
    assert len({settings.service.digest for settings in found}) == count


@pytest.mark.parametrize(("nodes", "expected"), [(0, (2, 10, 1)), (1, (3, 8, 1))])
def test_a_run_asks_for_its_service_too(bench, nodes, expected):
    (settings,) = settings_of(
        bench,
        f"""
        sites: {{s: {{provider: slurm, pack: true}}}}
        site: s
        resources: {{nodes: 2, cpus: 2}}
        service: {{run: ./server, resources: {{nodes: {nodes}, cpus: 8, gpus: 1}}}}
        run: load
        """,
    )
    resources = settings.resources
    assert (resources.nodes, resources.cpus, resources.gpus) == expected and resources.exclusive


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("service: {ready: {http: /}}", "the service has no `run`"),
        ("service: {run: s, ready: {http: 'http://localhost/'}}", "is not a path such as /health"),
        ("service: {run: s, restart: always}", 'unknown value "always"'),
        ("service: {run: s, nodes: 1}", "resources: {nodes: 1}"),
        ("service: {run: s, container: {shm: 1G}}", "either `image` or `build`"),
        ("service: s ${{ run.dir }}", "Use $SERVICE_DIR"),
        ("service: s ${{ worker }}", "worker"),
        ("service: s $SEED\nenv: {SEED: '${{ run.seed }}'}", "$SEED differs from run to run"),
        ("service: {run: s, env: {SERVICE_PORT: 80}}", "benchyard sets SERVICE_PORT"),
        ("service: s\nmetrics: {service_start_s: x}", "Rename your own"),
        ("service: {run: s, resources: {nodes: 1}}", 'needs 2 hosts, but the site "local" has 1'),
        (
            "service: {run: s, resources: {nodes: 1}}\nresources: {hosts: [h1]}\n"
            "site: a\nsites: {a: {provider: ssh, hosts: [h1, h2]}}",
            "pinned to 1 host, and its service needs 1",
        ),
        ("service: s\nsite: a\nsites: {a: {provider: slurm}}", "`pack: true`"),
        ("service: s\nsite: a\nsites: {a: {provider: ssh, hosts: [h], python: none}}", "no Python"),
        (
            "service: {run: s, container: {image: b}}\nsite: a\nsites: {a: {provider: kubernetes, image: a}}",
            "cannot have a container of its own",
        ),
    ],
)
def test_a_service_that_cannot_work_is_refused_at_planning(bench, text, words):
    message = refusal(bench, f"run: load\n{text}")
    assert words in message and "c.yaml:" in message
