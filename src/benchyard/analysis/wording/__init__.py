"""Results in sentences: the answer, warnings and notes."""
