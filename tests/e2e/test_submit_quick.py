"""What `run --submit` refuses before it submits anything."""

import pytest

import benchyard


@pytest.mark.parametrize(
    ("site", "options", "words"),
    [
        ("{provider: local}", {}, "has no scheduler"),
        ("{provider: slurm, job: 7}", {}, "a job that you hold"),
        ("{provider: slurm, max_node_hours: 5}", {}, "`max_node_hours`"),
        ("{provider: oar}", {}, "get their secrets from a controller"),
        ("{provider: slurm}", {"tag": "v1"}, "--tag names the results at the end"),
        ("{provider: slurm}", {"rehearse": True}, "--rehearse waits"),
    ],
)
def test_a_campaign_that_needs_a_controller_is_refused_and_leaves_no_folder(bench, monkeypatch, site, options, words):
    monkeypatch.setenv("TOKEN", "hush-hush")
    bench.write(f"{{sites: {{s: {site}}}, site: s, secrets: [TOKEN], run: 'true'}}")
    with pytest.raises(benchyard.InputError, match=words):
        benchyard.load("c.yaml").run(submit=True, **options)
    assert not bench.results.exists()
