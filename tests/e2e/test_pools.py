"""Several sites in one campaign."""

import os
import re

import pytest

pytestmark = pytest.mark.slow


def test_a_pool_moves_runs_from_a_queue_that_is_stuck_to_a_site_with_room(farm):
    farm.lsf.configure(paused=True)
    farm.sites("here: {provider: pool, sites: [farm, local]}\nfarm: {provider: lsf, poll: 0.1s}")
    # This machine does not finish them all before the scheduler has been given any.
    farm.write(f"repeat: 8\nrun: until grep -qs bsub {farm.lsf.folder}/calls; do sleep 0.02; done")
    rows, _ = farm.run()
    assert {row["site"] for row in rows} == {"here"} and {row["attempts"] for row in rows} == {1}
    assert 1 <= len(farm.lsf.jobs()) <= 8 and farm.is_clear()


def test_a_pool_uses_all_its_sites_and_goes_on_without_a_bad_one(farm):
    farm.sites(
        "here: {provider: pool, sites: [local, farm, bad]}\n"
        "farm: {provider: lsf, poll: 0.1s, pack: true}\nbad: {provider: lsf, queue: nope}"
    )
    # No site finishes them all before the others have been given any.
    farm.write(
        f"""
        repeat: 12
        run: |
          touch SHARED/${{{{ host.name }}}}
          until [ -e SHARED/node1 -a -e SHARED/{os.uname().nodename} ]; do sleep 0.05; done
          until grep -qsw nope {farm.lsf.folder}/calls; do sleep 0.05; done
        """
    )
    rows, said = farm.run()
    hosts = {host for row in rows for host in row["hosts"]}
    assert os.uname().nodename in hosts and "node1" in hosts and "bad: " in said and "No such queue" in said


def test_sites_are_compared_with_a_build_made_once_and_copied(farm, bench):
    farm.sites("\n".join(f"{name}: {{provider: lsf, poll: 0.1s, login: login, root: ROOT/{name}}}" for name in "ab"))
    farm.write(
        """
        tasks:
          build: {site: local, run: 'echo built | tee -a SHARED/log >${{ run.dir }}/app'}
          time: {needs: build, params: {cluster: [a, b]}, site: '${{ cluster }}', run: 'ls ${{ needs.build.dir }}/app'}
        """
    )
    bench.cli("run")
    assert [re.search("/root/(.)/", bench.output(row))[1] + row["site"] for row in bench.rows()[1:]] == ["aa", "bb"]
    assert farm.lines() == ["built"]
