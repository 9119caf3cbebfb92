"""A parameter's whole number counts as a file's name exactly if there is, or was, a file of that name."""

from benchyard.campaign import definition
from benchyard.campaign.planner import Choices, Planner
from benchyard.providers import registry
from benchyard.reuse.search import find_usage
from benchyard.reuse.surroundings import Surroundings


def files_used(folder, earlier=()):
    path = folder / "c.yaml"
    path.write_text("params: {n: {from: -3, to: 9}}\nrun: cat ${{ n }}")
    planner = Planner(definition.from_file(path), Choices(), registry)
    planner.build()
    (words,) = planner.words
    usage = find_usage(Surroundings(folder, [path], earlier), words.texts, numbers=words.numbers)
    return {dependency.name for dependency in usage.dependencies if dependency.kind == "file"}


def test_only_the_files_that_a_number_spells_are_used(tmp_path):
    for name in ("4", "-2", "007", "+5", "6.0", "10"):
        (tmp_path / name).write_text("data")
    assert files_used(tmp_path) == {"4", "-2"}


def test_the_last_such_file_is_still_used_once_it_has_been_removed(tmp_path):
    assert files_used(tmp_path, earlier=["4", "10"]) == {"4"}
