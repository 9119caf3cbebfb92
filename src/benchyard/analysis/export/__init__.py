"""Results in formats for other tools."""
