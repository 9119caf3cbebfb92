"""The counts that `run` shows while it works agree with the final verdicts, as soon as those are known."""

from benchyard.api.launch import Launch
from benchyard.api.progress import ProgressWatcher
from benchyard.api.run_options import RunOptions
from benchyard.api.source import CampaignSource
from benchyard.cli.progress import PlainProgress

# The last task goes on until a tick has seen it run.
CAMPAIGN = """
    tasks:
      measure:
        params: {n: [70, 75, 100]}
        run: echo speed ${{ n }}
        metrics: {speed: {regex: 'speed (\\S+)', better: higher, expect: EXPECT}}
      last:
        needs: measure
        run: until rm seen; do sleep 0.02; done
    """


class Listener(PlainProgress):
    def __init__(self, bench):
        super().__init__(quiet=True)
        self._bench = bench
        self.counts = None

    def tick(self, progress):
        if progress.counts["last"]["running"] and not self.counts:
            self.counts = {status: count for status, count in progress.counts["measure"].items() if count}
            (self._bench.folder / "seen").touch()


def counts_during_last_task(bench, text):
    listener = Listener(bench)
    Launch(CampaignSource.from_file(bench.write(text)), RunOptions()).run(ProgressWatcher(listener, None))
    return listener.counts


def test_a_miss_counts_as_failed_at_once_and_also_when_it_is_reused(bench):
    text = CAMPAIGN.replace("EXPECT", "{min: 80}")
    assert counts_during_last_task(bench, text) == {"passed": 1, "failed": 2}
    assert counts_during_last_task(bench, text.replace("0.02", "0.03")) == {"passed": 1, "failed": 2}


def test_peers_are_applied_once_all_the_runs_of_their_task_have_ended(bench):
    """One host has no peers, which is known by then."""
    text = CAMPAIGN.replace("EXPECT", "{value: peers, tolerance: 5%}")
    assert counts_during_last_task(bench, text) == {"failed": 3}
    assert [row["cause"] for row in bench.rows()] == ["expect"] * 3 + [None]
