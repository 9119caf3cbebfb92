"""Handling a run's files: copying, unpacking, permissions, and masking secrets."""
