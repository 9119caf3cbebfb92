"""Results folders of very many runs, whose records are written without making the runs."""

import random
import time
from pathlib import Path

from msgspec.structs import replace
from timing import BENCHYARD, timed

from benchyard.model.records import Attempt, Ended, Ordered, Record
from benchyard.store.folder import Folder
from benchyard.store.layout import attempt_dir

_RECORDS_PER_WRITE = 10_000
_RUN_EVERY_S = 0.002


def write_results(top: Path, points: int, repeat: int) -> None:
    """A campaign in `top`, and its results. The first point really runs, and the others get records like its own."""
    text = f"params: {{n: {{from: 1, to: {points}}}}}\nrun: /bin/true ${{{{ n }}}}\nrepeat: {repeat}\n"
    (top / "c.yaml").write_text(text)
    timed([*BENCHYARD, "run", "--quiet", "-j", "2", "--where", "n == 1"], top)
    folder = Folder(top / "results" / "c")
    journal_state, _ = folder.journal_state()
    plan = folder.plan(journal_state)
    real = journal_state.result(plan.points[0].run_id(1))
    assert real
    chance = random.Random(1)
    started = time.time() - points * repeat * _RUN_EVERY_S
    others = plan.points[1:]
    records: list[Record] = []
    with folder.locked() as journal:
        for number in range(1, repeat + 1):
            chance.shuffle(others)
            for point in others:
                run_id = point.run_id(number)
                attempt = Attempt(run_id, 1, attempt_dir(plan, point, number, run_id, 1), ("0123456789ab",))
                started += _RUN_EVERY_S
                records.append(Ordered([attempt]))
                records.append(_like(real, run_id, f"/bin/true {point.values[0]}", started, chance))
                if len(records) >= _RECORDS_PER_WRITE:
                    journal.append(records)
                    records.clear()
        journal.append(records)


def _like(real: Ended, run_id: str, command: str, started: float, chance: random.Random) -> Ended:
    wall_s = round(0.0015 * chance.lognormvariate(0, 0.1), 9)
    metrics = {
        "wall_s": wall_s,
        "user_s": round(wall_s * chance.random(), 6),
        "sys_s": 0.0,
        "max_rss_bytes": 4096 * chance.randrange(360, 390),
    }
    return replace(real, id=run_id, command=command, started=started, ended=started + wall_s, metrics=metrics)
