"""Git revisions as the values of a parameter: their names, their identity, their files, and the errors."""

import hashlib
import os
import shutil

import pytest
from support.repositories import Repo

import benchyard
from benchyard.api.source import CampaignSource

READS_THE_TREE = "run: ls ${{ rev.dir }}"


@pytest.fixture
def repo(bench):
    return Repo(bench.folder)


def planned(bench, entry, rest=READS_THE_TREE, **options):
    path = bench.write(f"params: {{rev: {entry}}}\n{rest}\n")
    planner = CampaignSource.from_file(path).planner(**options)
    return planner, planner.build()


def values(bench, entry, **options):
    _, plan = planned(bench, entry, **options)
    return {value: revision.commit for value, revision in plan.revisions()["rev"].items()}


def digests(bench, entry):
    return [point.digest for point in planned(bench, entry)[1].points]


def tree(bench, entry):
    """The folder with the files of the entry's last revision. Those of the others are made first."""
    planner, plan = planned(bench, entry)
    for revision in plan.revisions()["rev"].values():
        folder = bench.folder.parent / "trees" / revision.tree
        planner.git.trees.make(folder)
    return folder


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def refusal(bench, entry, **options):
    with pytest.raises(benchyard.InputError) as caught:
        planned(bench, entry, **options)
    return str(caught.value)


def test_a_list_keeps_its_spellings_and_a_range_gives_first_parents_oldest_first(bench, repo):
    first = repo.commit()
    repo.git("tag", "-a", "1.10", "-m", "A release")
    second = repo.commit("On main")
    repo.git("checkout", "-q", "-b", "side", first)
    repo.commit("On the side")
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "side", "-m", "Merge")
    merge = repo.git("rev-parse", "HEAD")
    assert list(values(bench, "{git: [HEAD, 1.10]}").items()) == [("HEAD", merge), ("1.10", first)]
    assert list(values(bench, "{git: 1.10..main}").items()) == [(second[:7], second), (merge[:7], merge)]
    assert list(values(bench, "{git: nowhere}", chosen={"rev": ["1.10", "HEAD~1.."]})) == ["1.10", merge[:7]]
    planner, _ = planned(bench, "{git: main}", "run: echo ${{ rev }} ${{ rev.commit }} ${{ rev.commit[:4] }}")
    assert planner.order(0, "", 1, 1) == {"run": f"echo main {merge} {merge[:4]}"}


def test_only_the_point_whose_commit_has_changed_gets_a_new_id(bench, repo):
    repo.commit()
    repo.git("tag", "old")
    before = digests(bench, "{git: [old, main]}")
    repo.commit("The same files")
    after = digests(bench, "{git: [old, main]}")
    assert after[0] == before[0] and after[1] != before[1]


def test_a_tree_has_every_file_as_committed_and_the_repository_is_left_alone(bench, repo):
    content = {"a b/odd\tname": "x", "data": "$Id$ $Format:%H$\n", "run": "#!/bin/sh\n"}
    content[".gitattributes"] = "data export-ignore export-subst ident filter=noisy eol=crlf\n"
    repo.commit(**content)
    repo.commit(more="1")
    for hook in ("post-checkout", "post-index-change", "reference-transaction", "monitor"):
        bench.write("#!/bin/sh\ntouch hook-ran\n", f".git/hooks/{hook}").chmod(0o755)
    repo.git("config", "core.fsmonitor", ".git/hooks/monitor")
    repo.git("config", "filter.noisy.smudge", "touch hook-ran")
    repo.git("config", "filter.noisy.clean", "touch hook-ran")
    bench.write("edited", "more")

    def git_files():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in (bench.folder / ".git").rglob("*")}

    before = git_files()
    folder = tree(bench, "{git: [worktree, main~1, main]}")
    assert files(folder) == {**content, "more": "1"}
    assert os.access(folder / "run", os.X_OK) and not os.access(folder / "data", os.X_OK)
    assert (folder / "data").stat().st_nlink == 2
    assert git_files() == before and not (bench.folder / "hook-ran").exists()


def test_the_work_tree_is_as_it_stands_without_ignored_files_and_results(bench, repo):
    repo.commit(kept="1", edited="1", removed="1", **{".gitignore": "*.o\n*.json\n"})
    clean = digests(bench, "{git: worktree}")
    for name in ("app.o", "results/c/benchyard.json", "results/c/runs/stdout"):
        bench.write("{}", name)
    assert digests(bench, "{git: [worktree]}") == clean
    bench.write("2", "edited")
    bench.write("3", "new")
    (bench.folder / "removed").unlink()
    assert digests(bench, "{git: worktree}") != clean
    found = files(tree(bench, "{git: worktree}"))
    assert found.keys() == {".gitignore", "c.yaml", "kept", "edited", "new"} and found["edited"] == "2"


def test_a_work_tree_that_changes_after_planning_is_not_measured_under_its_old_id(bench, repo):
    repo.commit(n="1")
    planner, plan = planned(bench, "{git: worktree}")
    bench.write("2", "n")
    with pytest.raises(benchyard.InputError, match="n changed after the work tree was read"):
        planner.git.trees.make(bench.folder.parent / "trees" / plan.revisions()["rev"]["worktree"].tree)
    assert not list((bench.folder.parent / "trees").iterdir())


@pytest.mark.slow
def test_submodules_are_at_their_commits_to_any_depth_and_a_missing_one_is_named(bench, repo):
    inner = Repo(bench.folder.parent / "inner")
    inner.commit(deep="deep")
    library = Repo(bench.folder.parent / "library")
    library.git("submodule", "add", inner.folder, "inner")
    library.commit(n="1")
    repo.git("submodule", "add", library.folder, "lib")
    repo.git("submodule", "update", "--init", "--recursive")
    repo.commit()
    repo.git("tag", "old")
    library.commit(n="2")
    repo.git("submodule", "update", "--remote", "lib")
    assert files(tree(bench, "{git: worktree}"))["lib/n"] == "2"
    repo.git("rm", "-qf", "lib")
    repo.commit()
    found = files(tree(bench, "{git: old}"))
    assert (found["lib/n"], found["lib/inner/deep"]) == ("1", "deep")

    shutil.rmtree(bench.folder / ".git/modules")
    assert "of the submodule lib is not in this clone" in refusal(bench, "{git: old}")
    assert not list((tree(bench, "{git: old, submodules: false}") / "lib").iterdir())
    repo.git("checkout", "-q", "old")
    assert "the submodule lib is not checked out" in refusal(bench, "{git: worktree}")


def test_a_file_in_git_lfs_gets_its_content_or_a_warning(bench, repo, caplog):
    def pointer(text):
        content_id = hashlib.sha256(text.encode()).hexdigest()
        return content_id, f"version https://git-lfs.github.com/spec/v1\noid sha256:{content_id}\nsize {len(text)}\n"

    here, here_pointer = pointer("large")
    repo.commit(here=here_pointer, away=pointer("other")[1])
    bench.write("large", f".git/lfs/objects/{here[:2]}/{here[2:4]}/{here}")
    assert files(tree(bench, "{git: main}"))["here"] == "large"
    assert "away is only a Git LFS pointer" in caplog.text


def test_bad_revisions_are_refused_with_their_place_and_advice(bench, repo, monkeypatch):
    assert "It has no commit yet" in refusal(bench, "{git: HEAD}")
    for _ in range(4):
        repo.commit()
    repo.git("branch", "both")
    repo.git("tag", "both", "main~1")
    repo.git("update-ref", "refs/remotes/origin/next", "main")
    monkeypatch.setattr("benchyard.campaign.revisions.MAX_REVISIONS", 2)
    for entry, message in {
        "{git: mian}": 'no revision "mian". Did you mean "main"?',
        "{git: next~1}": 'Did you mean "origin/next~1"?',
        "{git: main~9..main}": "does not go back so far",
        "{git: both}": "Write heads/NAME for the branch",
        "{git: main..main~1}": "has no commit. Write the older end first",
        "{git: main~3..main}": "more than 2 commits",
        "{git: main~1...main}": "is no range",
        "{git: --all}": "is no git revision",
        "{git: []}": "has no revision",
        "{git: [[main]]}": "is no revision",
        "{git: main, repo: absent}": "there is no folder",
        "{git: main, repo: ..}": "is not in a git repository",
        "{git: main, submodule: false}": 'Did you mean "submodules"?',
        "{gti: main}": 'Did you mean "git"?',
    }.items():
        error = refusal(bench, entry)
        assert "c.yaml:1:" in error and message in error
    assert "before rev.dir is known" in refusal(bench, "{git: main}", rest="run: x\nactivate: . ${{ rev.dir }}/env")


def test_revisions_that_no_command_reads_get_a_warning(bench, repo, caplog):
    repo.commit()
    planned(bench, "{git: main}")
    assert not caplog.text
    planned(bench, "{git: main}", rest="run: ./app")
    assert 'nothing reads the git parameter "rev"' in caplog.text


def test_a_shallow_clone_is_named_as_the_cause(bench):
    origin = Repo(bench.folder.parent / "origin")
    origin.commit()
    origin.git("branch", "base")
    origin.commit()
    origin.commit()
    origin.git("clone", "-q", "--depth=1", "--no-single-branch", f"file://{origin.folder}", bench.folder)
    for entry in ("{git: HEAD~1}", "{git: origin/base..HEAD}"):
        assert "shallow clone" in refusal(bench, entry)
