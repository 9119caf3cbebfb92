"""Changing a host's settings for a run, and putting them back."""
