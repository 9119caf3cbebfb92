"""Quick tests that let most commands and scripts pass without loading any provider. They may say yes wrongly."""

import re

_BATCH_LINE = re.compile(r"^[ \t]*#(?:\$|[A-Z]{3}).*|\w\w_(?:SUBMIT_DIR|SUBCWD|EXECCWD|WORKDIR|WORKING_DIR)", re.M)


def batch_lines(text: str) -> list[str]:
    """The lines that look like directives, and the words that look like the variable of a submission's folder."""
    if "#" not in text and "_" not in text:
        return []
    return _BATCH_LINE.findall(text)


def may_submit(program: str) -> bool:
    return program.endswith(("sub", "batch"))
