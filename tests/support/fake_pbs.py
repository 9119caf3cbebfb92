"""A test's handle on the fake PBS. See fakes/pbs/README.md."""

import sys

from benchyard.testing import SiteUnderTest
from support.fake_lsf import FAKE, FakeLsf


class FakePbs(FakeLsf):
    program = FAKE.parent / "pbs" / "pbs_server.py"


class PbsSite(SiteUnderTest):
    """The site `here`, on the fake PBS."""

    def __init__(self, bench, pbs, more=""):
        super().__init__(bench, bench.folder.parent / "shared")
        self.shared.mkdir()
        self.pbs = pbs
        more = more.replace("ROOT", str(self.shared / "root"))
        bench.describe_sites(f"here: {{provider: pbs, python: {sys.executable}, poll: 0.1s, {more}}}")

    def queue(self):
        return self.pbs.unfinished()
