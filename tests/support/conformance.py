"""Sharing the conformance suite out among sites that are too slow to take all of it."""

import pytest

from benchyard.testing import Conformance

ALL = ["test"]
# Between them, these have every way in which a run can end.
EVERY_ENDING = ["inputs", "secret", "failures", "reused"]


def share_out(metafunc, *providers, variants=None, slow=()):
    """For a module's `pytest_generate_tests`: gives `site` the name of each site that is to keep this promise.

    Each provider is a mapping from its sites to words from the names of their promises. Between them, a provider's
    sites must keep every promise. `variants` is one more such mapping, of what is tried only with --variants.
    `slow` names the sites whose tests are marked so.
    """
    promise = metafunc.function.__name__
    if not hasattr(Conformance, promise):
        return
    chosen = []
    for sites in providers:
        keeping = _sites_that_keep(promise, sites)
        assert keeping, f"none of {list(sites)} has to keep {promise}"
        chosen += keeping
    further = [site for site in _sites_that_keep(promise, variants or {}) if site not in chosen]
    cases = []
    for site in chosen + further:
        marks = []
        if site in further:
            marks.append(pytest.mark.variant)
        if site in slow:
            marks.append(pytest.mark.slow)
        cases.append(pytest.param(site, marks=marks))
    metafunc.parametrize("site", cases, indirect=True)


def _sites_that_keep(promise, sites):
    return [site for site, words in sites.items() if any(word in promise for word in words)]
