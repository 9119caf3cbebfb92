"""The sections that only some campaigns have.

Each module here has `sections(subject)`, which gives none if the campaign does not use its feature.
"""

import importlib
import pkgutil

from benchyard.analysis.report.section import ReportSubject, Section


def all_sections(subject: ReportSubject) -> list[Section]:
    """In the order of the modules' names."""
    found: list[Section] = []
    for module in pkgutil.iter_modules(__path__):
        found += importlib.import_module(f"{__name__}.{module.name}").sections(subject)
    return found
