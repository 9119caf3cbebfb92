"""Sampling a host while a run is under way.

`sampling` drives one attempt's monitors. `sampler` has their base classes, and `built_in` lists them by name.
"""
