"""The digests here were made by the last release that wrote no protocol version."""

import pytest
from support.sites import site_of

from benchyard.providers.unversioned_terms import has_unversioned_terms


@pytest.mark.parametrize(
    ("provider", "keys", "terms"),
    [
        ("lsf", {}, "9a96643df098bd98"),
        (
            "slurm",
            {"queue": "short", "walltime": 600, "options": ["--qos=low"], "pack": True, "slots": 4},
            "25d3d8f2ba4a6f11",
        ),
        ("slurm", {"walltime": 5400}, "7c272f87cdb2b71e"),
        ("oar", {"nodes": (1, 4), "keep": True, "deploy": {"image": "debian12"}}, "89c9d16ecdf1644c"),
        ("kubernetes", {"image": "busybox", "node_selector": {"b": "1", "a": "2"}}, "5359d7f39d912349"),
    ],
)
def test_a_site_matches_its_stored_terms_until_a_key_changes(provider, keys, terms):
    assert has_unversioned_terms(site_of(provider, **keys), terms)
    assert not has_unversioned_terms(site_of(provider, **keys | {"walltime": 60}), terms)
