"""The conformance suite, for authors of providers. It needs pytest. See docs/reference/plugins.md."""

import pytest

# So that a failed assertion shows its values, as in a test file. It must come before the modules are imported.
pytest.register_assert_rewrite("benchyard.testing.conformance", "benchyard.testing.workspace")

from benchyard.testing.conformance import Conformance  # noqa: E402
from benchyard.testing.site_under_test import SiteUnderTest  # noqa: E402
from benchyard.testing.workspace import Workspace, wait_for  # noqa: E402

__all__ = ["Conformance", "SiteUnderTest", "Workspace", "wait_for"]
