"""Fakes of Docker, Podman and Apptainer, which run their commands on this machine."""

import json
import os
import sys

DIGEST = "localhost/app@sha256:" + "ab" * 32
FAKE_ENGINE = f"""#!{sys.executable} -IS
import json, os, sys
words, here = sys.argv[1:], os.path.dirname(sys.argv[0])
with open(here + "/calls", "a") as calls:
    print(json.dumps(words), file=calls)
if words[0] == "image" and not os.path.exists(here + "/pulled"):
    sys.exit("Error: No such image: " + words[-1])
elif words[0] == "image":
    print("sha256:1234 {DIGEST} ")
elif words[0] == "pull" and "private" in words[1]:
    sys.exit("Error response from daemon: pull access denied")
elif words[0] == "pull":
    open(here + "/pulled", "w")
elif words[0] == "build":
    open(words[1], "w")
elif words[0] == "run":
    os.execv("/bin/sh", ["sh", *words[words.index("-c") :]])
elif words[0] == "exec":
    os.execv(sys.executable, [sys.executable, *words[words.index("-I") :]])
"""


def install(bench, monkeypatch):
    """Put the fakes on PATH. Returns a function that gives the arguments of each call of a subcommand."""
    for name in ("docker", "podman", "apptainer"):
        bench.write(FAKE_ENGINE, f"../bin/{name}").chmod(0o755)
    bench.write("#!/bin/sh\necho '0, A100'; echo '1, A100'", "../bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder.parent}/bin:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return lambda name: [words for words in map(json.loads, bench.lines("../bin/calls")) if words[0] == name]
