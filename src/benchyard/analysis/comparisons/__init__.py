"""Comparing points: which with which, by how much, how surely, and whether a gate passes."""
