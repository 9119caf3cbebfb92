"""What `--help` adds to the commands' own text: their groups, and examples of each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import click

_LONGEST_SUMMARY = 200  # a longer line than the terminal's is wrapped, and not cut


class Example(NamedTuple):
    """A command line, and what it is for."""

    purpose: str
    arguments: str  # what follows `benchyard COMMAND`


EXAMPLES = {
    "init": [
        Example("Write a first campaign into the folder demo", "-o demo"),
        Example("See the other examples", "--list"),
    ],
    "plan": [Example("See what would run with other values", "bench.yaml --set threads=1,2,4")],
    "run": [
        Example("Run a campaign, or resume it", "bench.yaml"),
        Example("Run it on four hosts", "bench.yaml --hosts 'node[1-4]'"),
        Example(
            "Time two commands at two levels, with no file",
            "-c 'gzip -${{ n }} -c big.txt' -c 'xz -${{ n }} -c big.txt' -p n=1,6",
        ),
    ],
    "schema": [Example("Save the schema for your editor", "> benchyard.schema.json")],
    "import": [Example("Turn a batch script into a campaign", "sbatch job.sh -o bench.yaml")],
    "status": [
        Example("See how far a campaign is", "bench.yaml"),
        Example("Collect what has finished since `run --submit`", "bench.yaml --refresh"),
    ],
    "logs": [
        Example("Read the output of the runs that failed", "bench.yaml --failed"),
        Example("Read that of one run", "bench.yaml --where 'threads == 4 and repeat == 1'"),
    ],
    "cancel": [Example("Stop a campaign that runs in the background", "bench.yaml")],
    "clean": [
        Example("See what keeping only the last three snapshots would free", "bench.yaml --keep-snapshots 3 --dry-run")
    ],
    "summary": [
        Example("See every point", "bench.yaml"),
        Example("See the five fastest", "bench.yaml --sort wall_s --top 5"),
    ],
    "compare": [
        Example("Compare the variants with the best of them", "bench.yaml"),
        Example("Compare each point with gzip", """bench.yaml --baseline 'tool == "gzip"'"""),
        Example("Fail if anything got 5% worse since the tag good", "bench.yaml@good bench.yaml --fail-if-worse 5%"),
        Example("Compare two files of a benchmark harness", "old.json new.json"),
    ],
    "report": [Example("Write a page to open in a browser, or to send", "bench.yaml -o report.html")],
    "plot": [
        Example(
            "Draw time against threads, with a line for each tool",
            "bench.yaml --x threads --y wall_s --color tool -o time.png",
        )
    ],
    "scaling": [
        Example("Predict the time on more nodes", "bench.yaml --over nodes --predict 64,128"),
        Example("Draw weak scaling", "bench.yaml --over nodes --weak -o scaling.png"),
    ],
    "export": [Example("Write every run into a spreadsheet", "bench.yaml -o runs.csv")],
    "history": [
        Example("Follow the results from one night to the next", "bench.yaml"),
        Example("Follow them along a parameter, such as a range of commits", "bench.yaml --over rev"),
        Example("Fail after a loss of 5%, until you accept it with --accept", "bench.yaml --fail-if-worse 5%"),
    ],
    "bisect": [Example("Find the commit since v1.2 that changed the time", "bench.yaml v1.2..main")],
    "check": [Example("Check four hosts", "--hosts 'node[1-4]'")],
    "hosts": [
        Example("See which hosts failed an acceptance test", "acceptance.yaml"),
        Example("Print the bad ones as a range, such as node[3,7], for scontrol", "acceptance.yaml --format range"),
    ],
    "exec": [
        Example("See which kernel each host runs", "--hosts 'node[1-4]' uname -r"),
        Example("Give each host of a site its number", "--site rack 'echo ${{ host.rank }} > rank'"),
    ],
    "put": [Example("Copy the folder app into /scratch on each host", "--hosts 'node[1-4]' app /scratch/")],
    "get": [Example("Fetch a log from each host, as logs/node1/app.log and so on", "--hosts 'node[1-4]' app.log logs")],
    "simulate": [
        Example("Compare two policies on 16 nodes", "trace.csv --nodes 16 --gpus-per-node 4 --policy fifo,easy")
    ],
    "replay": [
        Example("Play a trace 60 times faster on the site cluster", "trace.csv --site cluster --speedup 60 -o replayed")
    ],
}


def examples_text(name: str) -> str:
    """The end of a command's help. `\\b` keeps click from wrapping a paragraph."""
    examples = EXAMPLES[name]
    lines = ["\b", "Examples:" if len(examples) > 1 else "Example:"]
    for example in examples:
        lines += [f"  # {example.purpose}", f"  benchyard {name} {example.arguments}"]
    return "\n".join(lines)


class CommandsByPurpose(click.Group):
    """Lists its commands under headings, in the order in which they were added."""

    _commands_by_heading: Mapping[str, Sequence[click.Command]]

    def add_commands(self, commands_by_heading: Mapping[str, Sequence[click.Command]]) -> None:
        self._commands_by_heading = commands_by_heading
        for commands in commands_by_heading.values():
            for command in commands:
                assert command.name
                command.epilog = examples_text(command.name)
                self.add_command(command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.commands))
        for heading, commands in self._commands_by_heading.items():
            rows = []
            for command in commands:
                rows.append((f"{command.name:{name_width}}", command.get_short_help_str(_LONGEST_SUMMARY)))
            with formatter.section(heading):
                formatter.write_dl(rows)
