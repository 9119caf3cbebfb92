"""The campaign files in the current folder, for commands that are given none."""

import os
import re

from benchyard.campaign import document

_CAMPAIGN_KEY = re.compile(rb"^(?:\xef\xbb\xbf)?(run|tasks|include):", re.MULTILINE)


def yaml_files() -> list[str]:
    return sorted(name for name in os.listdir() if name.endswith((".yaml", ".yml")) and not name.startswith("."))


def campaigns() -> dict[str, bytes]:
    """Those that look like campaigns, with their content."""
    found = {}
    for name in yaml_files():
        if os.path.isfile(name) and os.access(name, os.R_OK):
            with open(name, "rb") as file:
                found[name] = file.read(document.MAX_FILE_BYTES)
    return {name: text for name, text in found.items() if _CAMPAIGN_KEY.search(text)}
