"""Which nodes each of Grid'5000's queues has. The properties are named as in its reference repository."""

import pytest
from support.fake_grid5000 import Api
from support.oar_replies import (
    ACCEPTED,
    NOW,
    chart,
    oar,
    oar_front,
    submit,
    submitted,
)

# A cluster's size, its `queues` in the API, and its properties in OAR.
CLUSTERS = {
    "gros": (120, ["admin", "default"], {"production": "NO", "maintenance": "NO", "max_walltime": 0}),
    "grele": (10, ["admin", "production"], {"production": "YES", "maintenance": "NO", "max_walltime": 86400}),
    "grue": (4, ["admin", "abaca"], {"production": "YES", "maintenance": "NO", "max_walltime": 604800}),
    "fresh": (3, ["admin", "testing"], {"production": "NO", "maintenance": "YES", "max_walltime": 0}),
}


class Nancy:
    """A site with the CLUSTERS, whose planning comes from OAR or from the API."""

    def __init__(self, api, with_api):
        self.api = api
        self.url = api.url if with_api else None
        self.resources = []
        self.jobs = []
        for cluster, (count, queues, properties) in CLUSTERS.items():
            for name in api.add(cluster, count, queues=queues):
                self.resources.append({"network_address": name, "state": "Alive", **properties})

    def occupy_production(self, length_s):
        names = [each["network_address"] for each in self.resources if each["production"] == "YES"]
        self.api.occupy(names, NOW, length_s, "production")
        self.jobs.append((names, NOW, length_s, "production"))

    def book(self, start=None, **request):
        """The nodes and the date that `oarsub` is asked for."""
        front = oar_front(oarnodes=[self.resources], oarstat=chart(*self.jobs), oarsub=ACCEPTED)
        submit(front, oar(api=self.url, start=start), **request)
        (resources,) = submitted(front, "-l")
        (date,) = submitted(front, "-r")
        return resources.partition(",")[0], date


@pytest.fixture(params=[False, True], ids=["from OAR", "from the API"])
def nancy(request, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    api = Api()
    yield Nancy(api, request.param)
    api.close()


def test_all_nodes_are_those_of_the_job_s_queue(nancy):
    expected = {None: 120, "default": 120, "production": 14, "abaca": 14, "p3": 14, "testing": 3, "besteffort": 134}
    for queue, count in expected.items():
        assert nancy.book(queue=queue, most_nodes=999) == (f"host={count}", None), queue
    assert nancy.book(options=("-q", "production"), most_nodes=999) == ("host=14", None)


def test_a_production_node_counts_only_for_wall_times_that_it_allows(nancy):
    assert nancy.book(queue="production", most_nodes=999, walltime_s=86400) == ("host=14", None)
    assert nancy.book(queue="production", most_nodes=999, walltime_s=86401) == ("host=4", None)


def test_the_first_slot_waits_for_the_queue_s_own_nodes(nancy):
    nancy.occupy_production(86400)
    assert nancy.book("first", queue="production") == ("host=1", "2026-12-26 05:23:57")
    assert nancy.book("first", queue="testing", nodes=3) == ("host=3", "2026-12-25 05:21:57")


def test_on_another_site_a_queue_s_name_rules_out_no_host():
    resources = [{"network_address": name, "state": "Alive"} for name in ("a", "b")]
    for queue in ("production", "testing"):
        front = oar_front(oarnodes=[resources], oarstat=chart(), oarsub=ACCEPTED)
        submit(front, queue=queue, most_nodes=9)
        assert submitted(front, "-l") == ["host=2"]
