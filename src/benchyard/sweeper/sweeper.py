"""A sweep for loops of your own: which points are left, kept on disk and shared by any number of workers."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from benchyard.campaign.field_types import checked
from benchyard.errors import InputError, Place, unknown
from benchyard.sweeper.log import SweepLog
from benchyard.sweeper.points import Point, by_key, checked_point, expand, key_of, label
from benchyard.sweeper.state import STATES, Key, PointMark, State, SweepState
from benchyard.text import quantities, values
from benchyard.text.expressions import Expression

log = logging.getLogger("benchyard")
# A point fails once more workers than this have died while they held it.
MAX_LOSSES = 5


class Sweeper:
    """Gives each point of a sweep to one worker at a time, and remembers in the folder `path` how it ended.

    Give `params`, as in a campaign, or `points`, a dict for each. A point that fails is tried `retries` more times.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        params: Mapping[Any, Any] | list[Any] | None = None,
        *,
        points: Iterable[Mapping[str, Any]] | None = None,
        retries: int = 2,
    ) -> None:
        if (params is None) == (points is None):
            raise InputError('give either `params` or `points`, as in Sweeper("sweep", {"n": [1, 2]}).')
        if not isinstance(points, Iterable | None):
            raise InputError('expected a list of dicts, as in points=[{"n": 1}, {"n": 2}].', Place("points"))
        self._retries: int = checked(quantities.count(0), retries, Place("retries"))
        self._points = by_key(expand(params) if points is None else map(checked_point, points))
        self._names = dict.fromkeys(name for point in self._points.values() for name in point)
        self._parse = functools.lru_cache(256)(functools.partial(Expression, place=Place("where")))
        self._state = SweepState(self._points)
        self._log = SweepLog(Path(path).absolute(), self._state)
        with self._log.locked():
            self._log.remove_dead_workers()
            self._reclaim()

    def __repr__(self) -> str:
        return f"<benchyard.Sweeper of {len(self._points):,} points in {self._log.folder}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process is another worker."""
        make_copy = functools.partial(Sweeper, points=list(self._points.values()), retries=self._retries)
        return make_copy, (self._log.folder,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self._log.close()  # as after a crash, so that a point which always raises runs out of chances
        else:
            self.close()

    def __iter__(self) -> Iterator[Point]:
        return iter(self.next, None)

    def next(self, where: str | Callable[[Point], object] | None = None) -> Point | None:
        """Claim the first pending point that satisfies `where`, an expression or a function. None if there is none."""
        with self._log.locked():
            key = self._find(where)
            if key is None and self._reclaim():
                key = self._find(where)
            if key is None:
                return None
            self._log.write([replace(self._state.mark(key), state="running", worker=self._log.worker)])
            return dict(self._points[key])

    def done(self, *points: Mapping[str, Any]) -> None:
        """The points are finished, and are not handed out again."""
        self._change_state(points, ("pending", "running", "skipped", "failed"), "done")

    def skip(self, *points: Mapping[str, Any]) -> None:
        """Set the points aside, for every worker, until `reset`."""
        self._change_state(points, ("pending", "running"), "skipped")

    def release(self, *points: Mapping[str, Any]) -> None:
        """Give claimed points back, at no cost to their retries."""
        self._change_state(points, ("running",), "pending")

    def retry(self, point: Mapping[str, Any]) -> bool:
        """This attempt at a claimed point has failed. Returns whether the point will be handed out again."""
        key = self._key(point)
        with self._log.locked():
            mark = self._state.mark(key)
            if mark.state == "running":
                state: State = "pending" if mark.failures < self._retries else "failed"
                self._log.write([replace(mark, state=state, worker="", failures=mark.failures + 1)])
            return self._state.state(key) == "pending"

    @contextlib.contextmanager
    def attempt(self, point: Mapping[str, Any]) -> Iterator[None]:
        """Unless the block has settled the point: `done` at its end, `retry` on an exception, `release` on Ctrl-C."""
        key = self._key(point)
        with self._log.locked():
            claim = self._state.mark(key)
        if claim.state != "running":
            raise InputError(f"the point {label(point)} is {claim.state}. Claim it with `next` first.")
        settle: Callable[[Mapping[str, Any]], object] = self.release
        try:
            yield
            settle = self.done
        except Exception:
            settle = self.retry
            raise
        finally:
            with self._log.locked():
                if self._state.mark(key) is claim:
                    settle(point)

    def reset(self, *states: str) -> int:
        """Make the points in these states pending, with all their retries. Default: the skipped and the failed."""
        chosen = [_checked_state(state) for state in states or ("skipped", "failed")]
        with self._log.locked():
            self._reclaim()
            keys = [key for key in self._points if self._state.state(key) in chosen]
            self._log.write([PointMark(dict(key), "pending") for key in keys])
        return len(keys)

    def points(self, state: str | None = None) -> list[Point]:
        """The points in one state, or all of them, in the sweep's order."""
        wanted = STATES if state is None else [_checked_state(state)]
        with self._log.locked():
            self._reclaim()
            return [dict(point) for key, point in self._points.items() if self._state.state(key) in wanted]

    def progress(self, by: str | None = None) -> dict[Any, Any]:
        """How many points are in each state; with `by`, that for each value of the parameter, as it is spelt."""
        if by is not None and by not in self._names:
            raise InputError(unknown("parameter", str(by), self._names), Place("by"))
        with self._log.locked():
            self._reclaim()
            if by is None:
                return dict(self._state.counts)
            levels: dict[str, dict[State, int]] = {}
            for key, point in self._points.items():
                if by in point:
                    level = values.spell(point[by])
                    if level not in levels:
                        levels[level] = dict.fromkeys(STATES, 0)
                    levels[level][self._state.state(key)] += 1
            return levels

    def close(self) -> None:
        """Release the points that this sweeper holds, and close its files until it is used again."""
        try:
            with self._log.locked():
                held = [mark for mark in self._state.running.values() if mark.worker == self._log.worker]
                self._log.write([replace(mark, state="pending", worker="") for mark in held])
        finally:
            self._log.close()

    def _find(self, where: str | Callable[[Point], object] | None) -> Key | None:
        if where is None:
            return self._state.first_pending()
        if callable(where):
            return self._state.first_passing(lambda key: where(dict(self._points[key])))
        if not isinstance(where, str):
            raise InputError('expected an expression, as in "n > 1", or a function of a point.', Place("where"))
        test = self._parse(where)
        test.check_names(self._names)
        return self._state.first_passing(lambda key: test.evaluate(self._names | self._points[key]), cache_key=where)

    def _reclaim(self) -> bool:
        """Take back the points of workers that have died. Returns whether there were any."""
        running = self._state.running.values()
        workers = {mark.worker for mark in running}
        dead = {worker for worker in workers if not self._log.is_alive(worker)}
        lost = []
        for mark in running:
            if mark.worker in dead:
                losses = mark.losses + 1
                state: State = "pending" if losses <= MAX_LOSSES else "failed"
                lost.append(replace(mark, state=state, worker="", losses=losses))
        self._log.write(lost)
        for mark in lost:
            if mark.losses > MAX_LOSSES:
                log.warning(f"{mark.losses} workers died holding {label(mark.point)}, so it has failed. See `reset`.")
        return bool(lost)

    def _change_state(self, points: Iterable[Mapping[str, Any]], sources: tuple[State, ...], state: State) -> None:
        keys = dict.fromkeys(map(self._key, points))
        with self._log.locked():
            marks = [mark for mark in map(self._state.mark, keys) if mark.state in sources]
            self._log.write([replace(mark, state=state, worker="") for mark in marks])

    def _key(self, point: Mapping[str, Any]) -> Key:
        key = key_of(checked_point(point))
        if key not in self._points:
            raise InputError(f"{label(point)} is not a point of this sweep. Pass the dict as `next` gave it.")
        return key


def _checked_state(state: str) -> State:
    if state not in STATES:
        raise InputError(unknown("state", str(state), STATES))
    return state
