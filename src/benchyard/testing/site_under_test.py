"""What the conformance suite needs to know of a site."""

import subprocess
from collections.abc import Collection
from pathlib import Path

from benchyard.api import submitting
from benchyard.api.source import CampaignSource
from benchyard.testing.workspace import Row, Workspace


class SiteUnderTest:
    """The site that is named `here` in the workspace's list of sites.

    As it is, it suits a site whose hosts are all this machine, as with a fake scheduler. For any other, override
    `sh` and `running`. For a scheduler, override `queue`.
    """

    several_hosts = True
    has_python = True
    # More than any run can get.
    too_many_nodes = 99
    # The runs in the middle step of a submitted campaign. Fewer suit a site whose jobs are costly.
    submitted_runs = 20

    def __init__(self, workspace: Workspace, shared: Path | str | None = None) -> None:
        self.workspace = workspace
        self.shared = shared or workspace.folder  # a folder that all its hosts can write to

    def sh(self, command: str) -> str:
        """What a command prints on a machine that sees `shared`."""
        return subprocess.run(["sh", "-c", command], capture_output=True, text=True, check=True).stdout

    def queue(self) -> Collection[object]:
        """The jobs that the scheduler still has."""
        return []

    def running(self) -> Collection[str]:
        """The command lines of all that runs on its hosts."""
        return self.workspace.processes().values()

    def master(self, printed: str, first_host: str) -> str:
        """The name by which ranks should reach their first host. `printed` is the output of rank 0."""
        return first_host

    def takes_whole_campaigns(self) -> bool:
        """Whether `run --submit` can leave runs that need others to the site. It is read from the site's keys."""
        self.write("run: 'true'")
        site = CampaignSource.from_file(self.workspace.folder / "c.yaml").planner("here", None, None).sites["here"]
        return not submitting.why_site_needs_controller(site) and submitting.can_order_runs(site)

    def write(self, text: str) -> None:
        """Write the campaign. SHARED and TOO_MANY stand for `shared` and `too_many_nodes`."""
        self.workspace.write(text.replace("SHARED", str(self.shared)).replace("TOO_MANY", str(self.too_many_nodes)))

    def lines(self, name: str = "log") -> list[str]:
        """Those of a file in `shared`, which need not exist."""
        return self.sh(f"cat {self.shared}/{name} 2>/dev/null || true").splitlines()

    def run(self, *arguments: object, status: int = 0) -> tuple[list[Row], str]:
        """Run the campaign on the site. Returns its rows, and the messages."""
        done = self.workspace.cli("run", "c.yaml", "--site", "here", *arguments, status=status)
        return self.workspace.rows(), done.stderr

    def start(self, *arguments: object) -> "subprocess.Popen[str]":
        return self.workspace.start("run", "c.yaml", "--site", "here", *arguments)

    def is_clear(self) -> bool:
        """Whether no job and no command is left. The suite's long commands all sleep for 30x seconds."""
        return not self.queue() and not any("sleep 30" in line for line in self.running())
