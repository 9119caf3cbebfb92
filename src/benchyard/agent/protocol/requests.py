"""Requests: what the controller can ask of a relay.

Each is declared as a function with no body, so that mypy checks both the caller and the handler against it:

    written = await relay.ask(requests.inspect, path=path, secrets={})

On the connection, a request is a line of JSON with the function's name as `op`, and its arguments. An argument called
`data` follows that line as `size` bytes, and so does a result that is bytes. A request with a `call` number runs in a
thread of its own, and gets a reply with that number. Those without are carried out in order, and must not block.
Tuples arrive as lists. A relay is always of the controller's own release, so requests need no version.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping, Sequence

if TYPE_CHECKING:
    from .orders import AgentSettings, Facts, MonitorSettings, TuneSettings
    from .replies import Area, CommandOutput, FinishedCommand, Login, QueueState


# The host


def heartbeat(*, every_s: float) -> None:
    """Send a `heartbeat` notice this often, from now on."""


def time() -> float:
    """The host's clock."""


def facts(*, secrets: Mapping[str, str], engines: Sequence[Sequence[str]]) -> Facts:
    """What the host is, and what is wrong with these container engines. No variable that holds a secret is listed."""


def conditions(
    *, tunes: Sequence[TuneSettings], monitors: Sequence[MonitorSettings], sudo: bool
) -> tuple[list[str], list[str]]:
    """What stands in the way of these ways of tuning, and what of these monitors."""


def programs(*, names: list[str], search_paths: list[str], images: list[Any]) -> dict[str, Any]:
    """The files that these programs' names stand for, and the digests of these images. See `system.programs`."""


def area(*, root: str | None, need_room: bool, alone: bool = False) -> Area:
    """Make the user's own folder under a site's root. Unless the user is `alone`, others must not be able to write."""


def port() -> int:
    """A free port."""


def resolves(*, names: Sequence[str]) -> bool:
    """Whether all these hosts' names have an address yet."""


# A lease on one host


def attach(*, lease: str, root: str, new: bool, offset: int, settings: AgentSettings) -> None:
    """Send a lease's events from an offset on, and then a `gone` notice. For a `new` one, start its agent first."""


def append(*, lease: str, data: bytes) -> None:
    """Add lines to a lease's orders."""


def stop(*, lease: str, force: bool) -> None:
    """Have the agent cancel what it runs and leave. With `force`, kill it and all its processes at once."""


def release(*, lease: str) -> None:
    """Remove the lease's folder."""


# Attempts' folders


def inspect(
    *, path: str, secrets: Mapping[str, str] | None, checkpoint: bool = False, in_use: bool = False
) -> float | None:
    """When an attempt that never reported last wrote a file. None if it left no folder.

    The folder is masked with `secrets`. If those are None or not the values that it had, its logs and text files are
    removed, but not the files of a `checkpoint`. Nor are those touched while a later attempt has them `in_use`.
    """


def markers(*, path: str) -> tuple[int, list[int]]:
    """The latest attempt that has marked the folder, and the ranks of its hosts that have."""


def mark(*, path: str, rank: int, n: int) -> None:
    """Mark the folder as the one in which the host of this rank works, in attempt `n`."""


def peek(*, path: str, offset: int) -> bytes:
    """Up to a megabyte of a file. Nothing for a link, or a file that cannot be read."""


def remove(*, paths: Sequence[str], prune: str = "", keep: str = "") -> None:
    """Remove these trees, and everything in the folder `prune` but `keep`."""


# Copying files. Entries and pieces are those of `files.file_copy`, whose functions these are.


def list_files(*, top: str) -> Sequence[Sequence[Any]]:
    """The entries of a tree."""


def differing_files(*, top: str, entries: Sequence[Sequence[Any]]) -> list[str]:
    """The files that are not there with this content."""


def lacking_files(*, top: str, entries: Sequence[Sequence[Any]], index: str | None) -> list[int]:
    """Make the folders and links, and return the positions of the files that must be sent."""


def read_pieces(*, top: str, pieces: Sequence[Any]) -> bytes:
    """The content of these pieces of files, joined."""


def write_pieces(*, top: str, pieces: Sequence[Any], token: str, index: str | None, data: bytes) -> None:
    """Write these pieces of files. A file appears once it is whole."""


# A batch lease's folder, from the front end. `queue` is the name of one of its order queues.


def open_queues(*, lease: str, root: str, data: bytes) -> QueueState:
    """Make the folder if need be, with `data` as its agent, and send what its job logs gain from now on.

    The other requests about the lease must wait for the reply.
    """


def write_queue_files(*, lease: str, queue: str, files: Mapping[str, str]) -> None:
    """Make an order queue's folder, with these texts by their names."""


def append_orders(*, lease: str, queue: str, data: bytes) -> None:
    """Add lines to an order queue."""


def append_control(*, lease: str, data: bytes) -> None:
    """Add lines to the control log."""


def revoke(*, lease: str, queue: str, claims: Sequence[str]) -> list[str]:
    """Take orders back. Returns the claims of those that no job had taken, and that now none will."""


def claim_owners(*, lease: str, queue: str, claims: Sequence[str]) -> dict[str, str]:
    """For each of these claims that has been made, the name of the log of the job that made it."""


def write_standing_orders(*, lease: str, data: bytes) -> None:
    """Replace the file of standing orders."""


def hold_attempts(*, lease: str, attempts: Sequence[tuple[str, int]]) -> list[tuple[str, int]]:
    """Keep jobs from beginning these attempts. Returns those that a job has begun already."""


def free_attempts(*, lease: str, attempts: Sequence[tuple[str, int]]) -> None:
    """Let jobs begin those of these attempts that are held."""


def attempts_begun_by(*, lease: str, log: str) -> list[tuple[str, int]]:
    """The attempts whose links the job runner with this log has made."""


def lagging_folders(*, lease: str, expected: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Given the sizes of attempts' files by folder: the folders in which some file is still missing or short."""


def start_job_runner(*, script: str, output: str, secrets: Mapping[str, str]) -> None:
    """Start a job runner on the front end, for a job that runs already. It outlives the relay."""


def remove_job_files(*, lease: str, logs: Sequence[str], files: Sequence[str]) -> None:
    """Remove job logs by their names, and other files by their paths."""


def release_queues(*, lease: str) -> None:
    """Remove the lease's folder."""


# A scheduler's front end


def login() -> Login:
    """Who we are there."""


def find_program(*, program: str) -> None:
    """Fail unless the program is on PATH, be it only after the login's profile has been read."""


def execute(
    *, argv: Sequence[str], stdin: str, env: Mapping[str, str | None], folder: str | None, limit_s: float
) -> FinishedCommand:
    """Run a command to its end. `env` changes the environment, where None removes a variable."""


def read_tails(*, paths: Sequence[str], most_bytes: int) -> dict[str, str]:
    """The ends of those of these files that exist."""


def fetch(*, url: str, limit_s: float) -> tuple[int, str]:
    """A GET from there: the status and the body, or 0 and the reason why there was no answer."""


def create_hold(*, folder: str, script: str, every_s: float | None) -> None:
    """Make the folder of a job that holds hosts. With `every_s`, its heartbeat file changes until the relay ends."""


def run_on_exit(*, commands: Sequence[tuple[Sequence[str], Mapping[str, str | None]]]) -> None:
    """Run these commands, with their changes to the environment, when the relay ends. They replace any earlier ones."""


# Tunnels: programs on a front end, such as `srun`, whose three streams the relay carries. The caller numbers them.


def open_tunnel(*, number: int) -> None:
    """Get ready to take the program's input."""


def run_tunnel(*, number: int, argv: Sequence[str]) -> int:
    """Run the program, send what it prints as `tunnel` notices, and return its exit code."""


def write_tunnel(*, number: int, data: bytes) -> None:
    """Add to the program's input."""


def close_tunnel(*, number: int) -> None:
    """End the program's input, and kill it if it does not end soon."""


# Commands outside any campaign, for `exec` and `reserve`. The caller numbers them.


def enter_folder(*, root: str | None) -> None:
    """Work in a site's root, or else stay where the login began."""


def locate(*, path: str) -> str:
    """A path made absolute."""


def place_copy(*, dest: str, name: str, may_rename: bool) -> str:
    """Where a copy of `name` goes. See `files.destination`."""


def start_command(*, number: int, command: str | list[str], timeout_s: float | None) -> None:
    """Start a script or a program. All that it starts ends with the connection."""


def read_command(*, number: int) -> CommandOutput:
    """Wait for more of its output."""


def end_command(*, number: int) -> None:
    """End it, with all that it has started. If it has not started yet, it never will."""


def close_commands() -> None:
    """End all commands, and start no more."""


def disown_commands() -> None:
    """Let what finished commands have left in the background outlive the connection."""
