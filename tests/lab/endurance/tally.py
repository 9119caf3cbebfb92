"""What became of each campaign, and the tables of counts."""

from collections import Counter
from dataclasses import dataclass, field

from endurance.ways import Feature


@dataclass
class Tally:
    """That of one campaign."""

    site: str
    label: str
    features: tuple
    struck: Counter = field(default_factory=Counter)  # by the kind of fault
    missed: int = 0
    runs: int = 0
    restarts: int = 0
    broken: str | None = None  # the invariant
    lab_error: str | None = None  # then nothing was checked, and no fault counts


def _table(heading, rows, sites, tallies):
    """`rows` gives, for each label, what one campaign adds to that row."""
    lines = [[heading, *sites, "all"], ["---", *["--:"] * (len(sites) + 1)]]
    for label, count in rows.items():
        counts = [sum(count(tally) for tally in tallies if tally.site == site) for site in sites]
        lines.append([label, *counts, sum(counts)])
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _struck_by(kind):
    return lambda tally: tally.struck[kind]


def _struck_in(feature):
    return lambda tally: tally.struck.total() if feature in tally.features else 0


def summary(sites, tallies):
    """The faults by kind and by what the campaign used, each by site. Then what went wrong."""
    kinds = sorted({kind for tally in tallies for kind in tally.struck})
    by_kind = {f"`{kind}`": _struck_by(kind) for kind in kinds}
    by_kind |= {
        "**faults that struck**": lambda tally: tally.struck.total(),
        "missed, and not counted": lambda tally: tally.missed,
        "campaigns": lambda tally: 1,
        "runs": lambda tally: tally.runs,
        "starts that faults cost": lambda tally: tally.restarts,
        "**broken invariants**": lambda tally: 1 if tally.broken else 0,
    }
    by_feature = {feature.value: _struck_in(feature) for feature in Feature}
    by_feature["none of these"] = lambda tally: 0 if tally.features else tally.struck.total()
    parts = [_table("Fault", by_kind, sites, tallies), _table("Faults in campaigns with", by_feature, sites, tallies)]
    parts += [f"{tally.label}: {tally.broken}\n" for tally in tallies if tally.broken]
    parts += [f"{tally.label}: the lab failed: {tally.lab_error}\n" for tally in tallies if tally.lab_error]
    return "\n".join(parts)
