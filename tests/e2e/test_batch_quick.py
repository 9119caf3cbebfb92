"""One small campaign on the fake LSF. It is in the quick suite, so that this fails if batch execution is broken."""


def test_a_build_and_the_runs_that_need_it_go_through_the_scheduler(farm, bench):
    farm.write(
        """
        tasks:
          build: {run: 'echo built >${{ run.dir }}/out'}
          test: {needs: build, params: {code: [0, 3]}, run: 'cat ${{ needs.build.dir }}/out; exit ${{ code }}'}
        """
    )
    rows, _ = farm.run(status=1)
    assert [row["status"] for row in rows] == ["passed", "passed", "failed"]
    assert bench.output(rows[1]) == "built\n"
    assert len(farm.lsf.calls("bsub")) == 2
    assert farm.is_clear()
