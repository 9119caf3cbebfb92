"""Finds where a series of numbers changed level. Everything here is pure, and `detector.detect` is the way in."""
