"""Makes the repository app/ from primes.c. Of its 30 commits, one slows the program by 10%, and one does not build."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
APP = HERE / "app"
COMMITS = 30
FIRST_DAY_S = 1_767_268_800  # 2026-01-01, at noon
# By the commit's number: its subject, and what it replaces in primes.c.
EDITS = {
    15: ("Rename the counter", {"long divisions;": "long division_count;"}),
    16: ("Finish renaming the counter", {"divisions++": "division_count++", "divisions)": "division_count)"}),
    20: ("Allow for rounding in the square root", {"sqrt(number);": "sqrt(number) * 1.135;"}),
}


def git(*arguments: str, day: int = 0) -> None:
    """The user's own settings and hooks are left out, so that everyone gets the same commits."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    for role in ("AUTHOR", "COMMITTER"):
        environment[f"GIT_{role}_NAME"] = "Example"
        environment[f"GIT_{role}_EMAIL"] = "example@example.invalid"
        environment[f"GIT_{role}_DATE"] = f"{FIRST_DAY_S + day * 86_400} +0000"
    subprocess.run(["git", *arguments], cwd=APP, env=environment, check=True)


def main() -> None:
    APP.mkdir()
    git("init", "--quiet")
    git("symbolic-ref", "HEAD", "refs/heads/main")
    source = (HERE / "primes.c").read_text()
    for number in range(1, COMMITS + 1):
        subject = f"Raise the version to 1.{number - 1}" if number > 1 else "Count primes"
        if number in EDITS:
            subject, replacements = EDITS[number]
            for old, new in replacements.items():
                source = source.replace(old, new)
        (APP / "primes.c").write_text(source)
        (APP / "VERSION").write_text(f"1.{number - 1}\n")
        git("add", "--all")
        git("commit", "--quiet", "--message", subject, day=number - 1)
        if number == 1:
            git("tag", "v1.0")


if __name__ == "__main__":
    main()
