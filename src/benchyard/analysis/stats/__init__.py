"""Summaries, comparisons and their intervals."""
