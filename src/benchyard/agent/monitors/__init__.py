"""Sampling a host while a run is under way."""
