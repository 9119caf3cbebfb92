"""The fake LSF as a place to run campaigns."""

import re
import subprocess
import sys

from support.conformance import Place


class Farm(Place):
    def __init__(self, bench, lsf):
        super().__init__(bench, bench.folder.parent / "shared")
        self.shared.mkdir()
        self.lsf = lsf
        self.describe()

    def describe(self, more="", others=""):
        poll = "" if "poll:" in more else "poll: 0.1s, "
        self.sites(f"here: {{provider: lsf, {poll}{more}}}\n{others}")

    def sites(self, text):
        # The python3 on PATH may be pyenv's shim, which takes longer to start than a job does to run.
        text = re.sub(r"provider: lsf(?!.*python:)", f"provider: lsf, python: {sys.executable}", text)
        self.bench.write(text.replace("ROOT", str(self.shared / "root")), "../config/benchyard/sites.yaml")

    def sh(self, command):
        return subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout

    def queue(self):
        return self.lsf.unfinished()

    def running(self):
        return self.bench.processes().values()
