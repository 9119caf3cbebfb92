"""Sharing the conformance suite out among sites that are too slow to take all of it."""

from benchyard.testing import Conformance

ALL = ["test"]
# Between them, these have every way in which a run can end.
EVERY_ENDING = ["inputs", "secret", "failures", "reused"]


def share_out(metafunc, *providers):
    """For a module's `pytest_generate_tests`: gives `site` the name of each site that is to keep this promise.

    Each provider is a mapping from its sites to words from the names of their promises. Between them, a provider's
    sites must keep every promise.
    """
    promise = metafunc.function.__name__
    if not hasattr(Conformance, promise):
        return
    chosen = []
    for sites in providers:
        keeping = [site for site, words in sites.items() if any(word in promise for word in words)]
        assert keeping, f"none of {list(sites)} has to keep {promise}"
        chosen += keeping
    metafunc.parametrize("site", chosen, indirect=True)
