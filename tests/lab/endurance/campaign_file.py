"""The campaign that is struck: its tasks, their commands, and the verdict that each run must get."""

from endurance.ways import Feature

FINALISTS = 3
FINAL_RUNS = 2
# A host that fails three attempts and passes none is suspected, and its runs are made again. So only two fail.
_FAILING_RUNS = 2
_FAILING_POINTS = 11  # a searched point fails if this divides it
_TWO_HOST_RUNS = 2
_RUNS_FOR_EACH_INSTANCE = 4
_SERVICE_ROUNDS = 2

# The secret is printed at once, so that it must be masked however the attempt ends.
_BEGIN = """\
echo "began $token CAMPAIGN ${{ run.id }} $EPOCHREALTIME" ${{ host.name }} OTHERS >>SHARED/log
echo "secret $SECRET"
(setsid bash -c 'exec -a straggler sleep 900' &)
"""
_WORK = "[ -d SHARED/hurry ] || (exec -a working-$token sleep ${{ pause }})\n"
_END = """\
echo "token $token"
echo $token | cat input - >${{ run.dir }}/made
echo "done $token $EPOCHREALTIME" >>SHARED/log
"""
# The secret in `state` must come back as it was written. `earlier` lists the starts that have used the folder.
_RESTORE = """\
state=${{ run.dir }}/state earlier=${{ run.dir }}/earlier
[ ! -s $state ] || [ "$(<$state)" = "$SECRET" ] || exit 9
echo "$SECRET" >$state
echo $token >>$earlier
echo "carried $token" $(<$earlier) >>SHARED/log
"""
# A server that is cut off is waited for. One that is gone fails the command.
_ASK = """\
until answer=$(exec 2>&1; read -r line </dev/tcp/$SERVICE_HOST/$SERVICE_PORT && echo $line); do
  case $answer in ""|*refused*) exit 7;; esac
  sleep 0.2
done
echo "asked $token $answer" >>SHARED/log
"""
_SERVE = """\
echo "secret $SECRET"
(setsid bash -c 'exec -a straggler sleep 900' &)
exec /usr/bin/python3 -IS server.py ${{ label }} $SRANDOM SHARED/log
"""
_SCORE = "echo score 1\n"
_FAIL = {"exit": (_SCORE, "exit 3\n"), "pattern": (_SCORE + "echo FATAL\n", ""), "metric": ("", "")}
# The final runs reverse the order, so the winner is the finalist that the search itself found worst.
_SEARCH_SCORE = "echo score ${{ x if run.repeat == 1 else -x }}\n"


def expected_verdict(row):
    """Its status and its cause."""
    if row["task"].startswith("fails-by-"):
        return "failed", row["task"].removeprefix("fails-by-")
    if row["task"] == "blocked":
        return "skipped", "dependency"
    if row["task"] == "tune" and row["params"]["x"] % _FAILING_POINTS == 0:
        return "failed", "exit"
    return "passed", None


class CampaignFile:
    """Makes up a campaign for one way to use a site. `content` is the file, and `run_count` its number of rows."""

    def __init__(self, name, site, way, rng):
        self._name = name
        self._site = site
        self._way = way
        self._rng = rng
        self._tasks = {}
        self.run_count = 0
        # With secrets, runs that need others are left to a controller, and a scheduler's jobs would not start them.
        jobs_start_runs = way.has(Feature.NEEDS) and site.has_shared_disk
        # Nor would a worker be left its next order.
        self.has_secret = not jobs_start_runs and not way.has(Feature.NEXT_ORDERS)
        self.exit_status = 0 if way.has(Feature.SEARCH) else 1

        if way.has(Feature.SEARCH):
            self._add_search()
        elif way.has(Feature.SERVICE):
            self._add_failing(_FAIL)
            self._add_service()
        elif way.has(Feature.NEEDS):
            self._add_pipeline()
        else:
            self._add_failing(_FAIL)
            self._add_sweep()

    @property
    def content(self):
        python = "none" if self._way.has(Feature.NO_PYTHON) else f"{self._site.shared}/python"
        return {
            "sites": {"here": {**self._site.keys, **self._way.keys, "python": python}},
            "site": "here",
            "inputs": ["input", "server.py"],
            "secrets": ["SECRET"] if self.has_secret else [],
            "checkpoint": self._way.has(Feature.CHECKPOINTS),
            "metrics": {"token": r"token (\d+)", "score": r"score (\S+)"},
            "fail_patterns": ["FATAL"],
            **self._site.task_keys,
            "tasks": self._tasks,
        }

    def _filled(self, script):
        return script.replace("SHARED", str(self._site.shared)).replace("CAMPAIGN", self._name)

    def _command(self, work=_WORK, report=_SCORE, ending=""):
        restore = _RESTORE if self._way.has(Feature.CHECKPOINTS) else ""
        other_hosts = "$SERVICE_HOST" if self._way.service_has_own_host else "${{ run.hosts }}"
        begin = _BEGIN.replace("OTHERS", other_hosts)
        return self._filled("token=$SRANDOM\n" + restore + begin + work + report + _END + ending)

    def _pauses(self, count):
        """The last digits keep them apart."""
        return [f"{self._rng.uniform(*self._way.pause_s):.1f}{n:03}" for n in range(count)]

    def _add(self, name, count, **keys):
        self._tasks[name] = {"params": {"pause": self._pauses(count)}, "run": self._command(), **keys}
        self.run_count += count

    def _add_failing(self, causes, count=_FAILING_RUNS):
        for cause in self._rng.sample(sorted(causes), count):
            report, ending = _FAIL[cause]
            self._add(f"fails-by-{cause}", 1, run=self._command(report=report, ending=ending))

    def _add_sweep(self):
        way = self._way
        self._add("alone", way.runs)
        if way.has(Feature.TWO_HOSTS):
            self._add("pair", _TWO_HOST_RUNS, resources={"nodes": 2})
        if way.has(Feature.QUICK_RUNS) or way.has(Feature.NEXT_ORDERS):
            self._tasks["quick"] = {"vars": {"pause": 0.1}, "repeat": way.quick_runs, "run": self._command()}
            self.run_count += way.quick_runs

    def _add_pipeline(self):
        """The flaky run fails before its command, so that its retry is no repeat. Jobs do not judge by metrics."""
        self._add("build", 1)
        self._add_failing(["exit", "pattern"], count=1)
        self._add("blocked", 1, needs=next(name for name in self._tasks if name.startswith("fails-by-")))
        self._add("flaky", 1, needs="build", retries=1, setup="test ${{ run.attempt }} != 1")
        self._add("alone", self._way.runs, needs="build", setup="test -s ${{ needs.build.dir }}/made")
        has_all = 'for dir in ${{ needs.alone.dirs }}; do test -s "$dir/made" || exit 1; done'
        self._add("merge", 1, needs=["alone", "flaky"], setup=has_all)
        for name, task in self._tasks.items():
            if name != "alone":  # a parameter that two tasks share would pair their runs
                task["vars"] = {"pause": task.pop("params")["pause"][0]}

    def _add_service(self):
        labels = [f"label{n}" for n in range(self._way.runs // (_RUNS_FOR_EACH_INSTANCE * _SERVICE_ROUNDS))]
        service = {"run": self._filled(_SERVE)}
        if self._way.service_has_own_host:
            service["resources"] = {"nodes": 1}
        self._tasks["client"] = {
            "params": {"label": labels, "pause": self._pauses(_RUNS_FOR_EACH_INSTANCE)},
            "service": service,
            "repeat": _SERVICE_ROUNDS,
            "run": self._command(work=_ASK + _WORK + _ASK),
        }
        self.run_count += len(labels) * _RUNS_FOR_EACH_INSTANCE * _SERVICE_ROUNDS

    def _add_search(self):
        shortest_s, longest_s = self._way.pause_s
        search = {"minimize": "score", "budget": self._way.runs, "finalists": FINALISTS, "final_repeat": FINAL_RUNS}
        self._tasks["tune"] = {
            "params": {"x": {"from": 1, "to": 1000}},
            "vars": {"pause": f"${{{{ {shortest_s} + x % {longest_s - shortest_s + 1} }}}}"},
            "search": search,
            "run": self._command(report=_SEARCH_SCORE, ending=f"test ${{{{ x % {_FAILING_POINTS} }}}} != 0\n"),
        }
        report = _SCORE + "echo ${{ needs.tune.params.x }} >${{ run.dir }}/winner\n"
        self._tasks["install"] = {"needs": "tune", "vars": {"pause": shortest_s}, "run": self._command(report=report)}
        self.run_count += self._way.runs + FINALISTS * FINAL_RUNS + 1
