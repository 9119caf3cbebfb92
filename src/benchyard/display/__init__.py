"""Lays out plans, results and hosts as text for people. It returns the text, and prints nothing."""
