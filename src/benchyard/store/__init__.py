"""A results folder: the journal, the definitions as they were run, attempt folders and the lock."""
