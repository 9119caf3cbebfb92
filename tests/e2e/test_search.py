"""Searches on this machine: what is tried, and what a later `run` makes of it."""

import signal

import pytest
from support.bench import most_at_once, wait_for

import benchyard
from benchyard import InputError

# Each run logs its point. The best is x=7 y=2.
BOWL = r"""
    params: {x: {from: 1, to: 12}, y: {from: 1, to: 4}}
    run: |
      echo ${{ x }} ${{ y }} >> log
      echo cost=${{ (x - 7) ** 2 + 3 * abs(y - 2) + 1 }}
    metrics: {cost: 'cost=(\S+)'}
    search: {minimize: cost, budget: 4, finalists: 2, final_repeat: 1}
"""
PIPELINE = r"""
    params: {opt: [1, 2], n: {from: 1, to: 1000000}, m: {from: 1, to: 1000000}}
    tasks:
      tune:
        needs: build
        run: |
          cat ${{ needs.build.dir }}/made
          echo ${{ n }} > ${{ run.dir }}/kept
          echo cost=${{ n }}
        metrics: {cost: 'cost=(\S+)'}
        search: {minimize: cost, budget: 3, finalists: 1, final_repeat: 2}
      build:
        run: echo ${{ opt }} | tee -a builds > ${{ run.dir }}/made
      use:
        needs: [tune, build]
        run: echo ${{ n }} ${{ needs.tune.metrics.cost }} $(cat ${{ needs.tune.dir }}/kept ${{ needs.build.dir }}/made)
"""
SHARED_BUILDS = r"""
    tasks:
      build:
        params: {opt: [1, 2, 3]}
        run: echo ${{ opt }} | tee -a builds > ${{ run.dir }}/made; test ${{ opt }} != 2
      tune:
        needs: build
        params: {opt: [1, 2], n: [1, 2]}
        run: echo cost=${{ opt + n }}
        metrics: {cost: 'cost=(\S+)'}
        search: {minimize: cost, budget: 9, finalists: 1, final_repeat: 1}
      use:
        needs: [tune, build]
        run: echo ${{ needs.tune.params.n }} $(cat ${{ needs.build.dir }}/made) >> log
"""


def tried(rows, task="c"):
    return [tuple(row["params"].values()) for row in rows if row["task"] == task and row["repeat"] == 1]


def winners(results="results/c"):
    return [row["params"] for row in benchyard.open_results(results).winners()]


@pytest.mark.slow
def test_a_larger_budget_goes_on_as_the_same_seed_would_have(bench):
    first = bench.run(BOWL, tag="four")
    assert len(set(tried(first))) == 4
    assert bench.run() == first
    assert len(bench.lines()) == 4 + 2

    longer = bench.run(BOWL.replace("budget: 4", "budget: 13"))
    assert tried(longer)[:4] == tried(first)
    assert len(set(tried(longer))) == 13
    assert len(bench.lines()) == 13 + 2 + 2
    assert bench.rows() == longer
    assert bench.rows("results/c@four") == first
    assert tried(bench.run(output="other")) == tried(longer)


@pytest.mark.slow
def test_another_seed_tries_other_points(bench):
    assert tried(bench.run(BOWL)) != tried(bench.run(BOWL.replace("budget", "seed: 5, budget"), fresh=True))


@pytest.mark.slow
def test_a_space_smaller_than_the_budget_is_tried_once_and_may_be_widened(bench):
    small = BOWL.replace("budget: 4", "budget: 50") + "    where: x * y == 4\n"
    assert sorted(tried(bench.run(small))) == [(1, 4), (2, 2), (4, 1)]
    bench.run(small + "    # only a comment\n")
    assert len(bench.lines()) == 3 + 2
    rows = bench.run(small.replace("== 4", "in [4, 14]"))
    assert tried(rows)[3:] == [(7, 2)]
    assert winners() == [{"x": 7, "y": 2}]


@pytest.mark.slow
def test_a_search_that_ran_out_of_points_takes_up_those_that_set_adds(bench):
    bench.write(r"""
        vars: {limit: 2}
        params: {x: [1, 2, 3]}
        where: x <= limit
        run: echo ${{ x }}
        metrics: {rate: '(\d+)'}
        search: {maximize: rate, budget: 9, finalists: 1, final_repeat: 1}
        """)
    bench.run()
    bench.run(set={"limit": 9})
    assert winners() == [{"x": 3}]
    bench.run(set={"limit": 9, "x": [1, 3, 4]})
    assert winners() == [{"x": 4}]


@pytest.mark.slow
def test_a_huge_search_that_set_narrows_spends_the_budget_that_this_frees(bench):
    bench.write(r"""
        vars: {barred: 0}
        params: {x: {from: 1, to: 1000000000}}
        where: x != barred
        run: echo ${{ x }}
        metrics: {rate: '(\d+)'}
        search: {maximize: rate, budget: 2, finalists: 1, final_repeat: 1}
        """)
    (lowest,) = min(tried(bench.run()))
    later = tried(bench.run(set={"barred": lowest}))
    assert len(later) == 2
    assert (lowest,) not in later


@pytest.mark.slow
def test_changed_code_starts_a_new_search_and_the_old_one_comes_back_with_it(bench):
    rows = bench.run(BOWL)
    changed = bench.run(BOWL.replace("+ 1 }}", "+ 2 }}").replace("budget", "seed: 5, budget"))
    assert len(tried(changed)) == 4
    assert tried(changed) != tried(rows)
    assert bench.run(BOWL) == rows


@pytest.mark.slow
def test_a_changed_script_makes_the_tried_points_stale(bench):
    text = BOWL.replace("echo cost=", "sh cost.sh ")
    bench.write("echo cost=$1", "cost.sh")
    before = bench.run(text)
    bench.write("echo cost=-$1", "cost.sh")
    after = bench.run()
    assert [row["metrics"]["cost"] for row in after[:1]] == [-before[0]["metrics"]["cost"]]
    assert all(row["metrics"]["cost"] < 0 for row in after)
    assert len(bench.lines()) == 2 * (4 + 2)


@pytest.mark.slow
def test_a_changed_file_that_only_a_later_point_names_is_noticed(bench):
    for number in range(1, 301):
        bench.write("echo cost=1", f"s{number}.sh")
    bench.write(BOWL.replace("to: 12", "to: 300").replace("echo cost=", "sh s${{ x }}.sh "))
    (x, _), *_ = tried(bench.run())
    bench.write("echo cost=2", f"s{x}.sh")
    with pytest.raises(InputError, match=f"(?s)may be out of date.*s{x}.sh"):
        bench.run()


def test_a_finalist_that_was_lucky_or_breaks_a_constraint_is_no_winner(bench):
    bench.run(r"""
        params: {x: [1, 2, 3, 4, 5]}
        run: |
          echo ${{ x }} >> log
          echo cost=${{ 9 if x == 3 and run.repeat > 1 else x }} p99=${{ 200 if x == 1 and run.repeat > 1 else 50 }}
          test ${{ x }} != 2 || test ${{ run.repeat }} = 1
        vars: {limit: 100}
        metrics: {cost: 'cost=(\S+)', p99: 'p99=(\S+)'}
        search: {minimize: cost, subject_to: p99 < limit, budget: 5, finalists: 2, final_repeat: 2}
        """)
    assert winners() == [{"x": 4}]
    finals = bench.lines()[5:]
    assert [set(finals[at : at + 2]) for at in range(0, 8, 2)] == [{"1", "2"}, {"1", "2"}, {"3", "4"}, {"3", "4"}]
    assert benchyard.open_results("results/c").ok


def test_a_search_with_no_winner_has_failed_and_leaves_out_what_needs_it(bench):
    rows = bench.run(SHARED_BUILDS.replace("budget: 9", "subject_to: cost < 0, budget: 9"))
    assert not tried(rows, "use")
    assert not benchyard.open_results("results/c").ok


def test_builds_are_made_once_for_tried_points_and_the_winner_can_be_read(bench):
    rows = bench.run(SHARED_BUILDS)
    assert sorted(bench.lines("builds")) == ["1", "2"]
    assert {row["status"] for row in rows if row["task"] == "tune" and row["params"]["opt"] == 2} == {"skipped"}
    assert bench.lines() == ["1 1"]
    assert benchyard.open_results("results/c").ok
    assert bench.run() == rows

    bench.run(SHARED_BUILDS.replace("opt + n", "opt - n"))
    assert len(bench.lines("builds")) == 2
    assert bench.lines() == ["1 1", "2 1"]


@pytest.mark.slow
def test_tasks_around_a_search_can_share_a_space_that_is_never_listed(bench):
    rows = bench.run(PIPELINE)
    (winner,) = winners()
    (use,) = [row for row in rows if row["task"] == "use"]
    assert use["params"] == winner
    assert bench.output(use).split() == [str(winner[name]) for name in ("n", "n", "n", "opt")]
    assert tried(rows, "build") == tried(rows, "tune")


@pytest.mark.slow
def test_for_each_makes_searches_that_where_can_select(bench):
    bench.write(r"""
        tasks:
          tune:
            params: {size: [10, 20], x: [9, 21]}
            run: echo cost=${{ abs(size - x) }}
            metrics: {cost: 'cost=(\S+)'}
            search: {minimize: cost, budget: 2, for_each: size, finalists: 1, final_repeat: 1}
          each: {needs: tune, params: {size: [10, 20]}, run: 'echo ${{ size }} ${{ needs.tune.params.x }} >> log'}
          all: {needs: tune, run: 'echo ${{ needs.tune.params.x }} >> log'}
        """)
    assert {size for size, _ in tried(bench.run(where="size == 20"), "tune")} == {20}
    assert bench.lines() == ["20 21"]
    assert not benchyard.open_results("results/c").ok
    bench.run()
    assert sorted(bench.lines()) == ["10 9", "20 21", "9 21"]
    with pytest.raises(InputError, match="use --set"):
        bench.run(where="x == 9")


@pytest.mark.slow
def test_a_second_search_starts_from_the_winner_of_the_first(bench):
    bench.write(r"""
        metrics: {cost: 'cost=(\S+)'}
        search: {minimize: cost, budget: 2, finalists: 1, final_repeat: 1}
        tasks:
          first: {params: {a: [5, 3]}, run: 'echo cost=${{ a }}'}
          second: {needs: first, params: {b: [1, 2]}, run: 'echo cost=${{ abs(needs.first.params.a - 2 * b - 1) }}'}
        """)
    rows = bench.run()
    assert winners() == [{"a": 3}, {"b": 1}]
    assert bench.run() == rows


@pytest.mark.slow
def test_fresh_starts_again_and_rerun_makes_only_its_run(bench):
    rows = bench.run(BOWL + "    repeat: 2\n")
    assert len(bench.lines()) == 4 * 2 + 2
    assert len(bench.run(rerun=rows[0]["id"])) == len(rows)
    bench.run()
    assert len(bench.lines()) == 10 + 1
    assert tried(bench.run(fresh=True)) == tried(rows)
    assert len(bench.lines()) == 11 + 10


@pytest.mark.slow
def test_a_rerun_that_may_change_the_winner_holds_back_what_reads_the_winner(bench):
    rows = bench.run(r"""
        tasks:
          tune:
            params: {x: [1, 2]}
            run: if [ ${{ x }} = 1 ] && [ -e log ]; then echo 9; else echo ${{ x }}; fi
            metrics: {cost: '(\d+)'}
            search: {minimize: cost, budget: 2, final_repeat: 1}
          use: {needs: tune, run: 'echo ${{ needs.tune.params.x }} >> log'}
        """)
    (final,) = [row["id"] for row in rows if row["final"] and row["params"] == {"x": 1}]
    assert "`benchyard run` goes on from here" in " ".join(bench.cli("run", "--rerun", final).stderr.split())
    assert bench.lines() == ["1"]
    bench.run()
    assert winners() == [{"x": 2}]
    assert bench.lines() == ["1", "2"]


@pytest.mark.slow
def test_a_duration_is_spent_once_over_all_resumes(bench):
    text = BOWL.replace("budget: 4", "budget: 1s").replace("run: |", "run: |\n      sleep 0.2")
    text += "    where: x <= 2\n"  # 8 points, which is more than the shorter budgets allow
    rows = bench.run(text)
    assert 1 <= len(tried(rows)) <= 6
    assert bench.run() == rows
    longer = bench.run(text.replace("1s", "1.1s") + "    # and another definition\n")
    assert len(tried(longer)) <= len(tried(rows)) + 1
    assert len(tried(bench.run(text.replace("1s", "1h")))) == 8


@pytest.mark.slow
def test_a_search_fills_the_slots_and_chooses_no_further_ahead(bench):
    bench.write(r"""
        params: {x: {from: 1, to: 99}}
        run: |
          echo + >> log
          while [ $(wc -l < log) -lt 3 ]; do sleep 0.02; done
          echo - >> log
        search: {minimize: wall_s, budget: 7, finalists: 1, final_repeat: 1}
        """)
    bench.run(jobs=3)
    assert most_at_once(bench.lines()) == 3
    lines = (bench.results / "journal.jsonl").read_text().splitlines()
    steps = ["+" if '"proposed"' in line else "-" for line in lines if '"proposed"' in line or '"ended"' in line]
    assert most_at_once(steps) == 3


@pytest.mark.slow
def test_a_killed_search_resumes_as_the_same_search(bench):
    text = BOWL.replace("budget: 4", "budget: 14").replace(
        "echo cost=", "while [ ! -e go ] && [ $(wc -l < log) = 12 ]; do sleep 0.02; done; echo cost="
    )
    bench.write(text)
    with bench.start("run", "c.yaml") as controller:
        try:
            wait_for(lambda: len(bench.lines()) == 12)
        finally:
            controller.send_signal(signal.SIGKILL)
    assert "has chosen 12 of up to 14 points" in bench.cli("status", "results/c").stdout
    bench.write("", "go")
    rows = bench.run()
    assert [tuple(map(int, line.split())) for line in bench.lines()[:14]] == tried(rows)
    assert len(bench.lines()) == 14 + 2
    assert tried(bench.run(output="other")) == tried(rows)


@pytest.mark.slow
def test_the_commands_know_a_search(bench):
    bench.write(PIPELINE)
    assert bench.cli("plan", "--count").stdout == "3\n"
    assert "among 2,000,000,000,000 points" in bench.cli("plan").stdout
    assert "Use --detach" in bench.cli("run", "--submit", status=2).stderr
    assert not bench.results.exists()
    assert "The rehearsal passed" in bench.cli("run", "--rehearse").stderr
    rows = bench.run()
    benchyard.open_results("results/c").clean(keep_snapshots=1)
    assert bench.run() == rows
