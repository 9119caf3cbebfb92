"""Applying rules to an output, without running anything."""

import functools
import tempfile
from pathlib import Path

import yaml

from benchyard.analysis import judge
from benchyard.campaign import parsers
from benchyard.model.plan import Metric, Rules, RunSettings
from benchyard.model.records import Ended


def judged(files, *metrics, **patterns):
    """The verdict on an attempt that printed this text, or left these files."""
    with tempfile.TemporaryDirectory() as results:
        folder = Path(results, "run")
        folder.mkdir()
        for name, text in (files if isinstance(files, dict) else {"stdout": files}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        run_settings = RunSettings(rules=Rules(metrics=metrics, **patterns))
        return judge.judge_attempt(Ended("id", 1, "passed", dir="run"), run_settings, "v", {}, Path(results))


def parsed(parser, files):
    rules = dict(_rules(parser))
    metrics = [Metric(name, **rule) for name, rule in rules.pop("metrics").items()]
    return judged(files, *metrics, **rules)


@functools.cache
def _rules(parser):
    return yaml.safe_load(parsers.known()[parser].read_text())
