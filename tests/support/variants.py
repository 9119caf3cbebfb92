"""Cases that repeat, on another site or at another size, what other cases prove. They run only with --variants."""

import pytest


def variant(*values, **options):
    """Stands for `pytest.param`."""
    return pytest.param(*values, marks=pytest.mark.variant, **options)
