"""The fake LSF as a place to run campaigns."""

import re
import sys

from benchyard.testing import SiteUnderTest


class Farm(SiteUnderTest):
    """The site `here`, on the fake LSF."""

    def __init__(self, bench, lsf):
        super().__init__(bench, bench.folder.parent / "shared")
        self.shared.mkdir()
        self.bench = bench
        self.lsf = lsf
        self.describe()

    def describe(self, more="", others=""):
        poll = "" if "poll:" in more else "poll: 0.1s, "
        self.sites(f"here: {{provider: lsf, {poll}{more}}}\n{others}")

    def sites(self, text):
        # The python3 on PATH may be pyenv's shim, which takes longer to start than a job does to run.
        text = re.sub(r"provider: lsf(?!.*python:)", f"provider: lsf, python: {sys.executable}", text)
        self.workspace.describe_sites(text.replace("ROOT", str(self.shared / "root")))

    def queue(self):
        return self.lsf.unfinished()
