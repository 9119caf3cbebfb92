"""The Python API, commands, keys and output fields stay as stored/interface.txt has them."""

import pytest
from support import interface


def test_the_public_interface_only_grows_and_its_record_is_complete(bench):
    old, new = interface.recorded(), interface.present()
    faults = interface.broken(old, new)
    assert not faults, "\n".join(["Users rely on these, so keep them working beside anything new:", *faults])
    added = [title for title in new if new[title] != old.get(title)]
    advice = "If these are meant to stay for good, record them with `python tests/support/interface.py`:"
    assert not added, "\n".join([advice, *added])


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ({"f a": {"position=1", "default=0"}, "f c": {"default=0"}, "g": set(), "g a": {"required"}}, []),
        ({"f b": None}, ["f b has gone"]),
        ({"f a": {"position=2", "required"}}, ["f a has lost position=1"]),
        ({"f b": {"default=2"}}, ["f b has lost default=1"]),
        ({"f b": {"required"}}, ["f b has lost default=1", "f b is now required"]),
        ({"f c": {"required"}}, ["f c is now required"]),
    ],
)
def test_a_change_that_breaks_a_caller_is_told_from_an_addition(change, faults):
    old = {"f": set(), "f a": {"position=1", "required"}, "f b": {"default=1"}}
    new = {title: words for title, words in (old | change).items() if words is not None}
    assert interface.broken(old, new) == faults
