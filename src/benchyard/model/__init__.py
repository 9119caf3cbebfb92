"""The plan and the records of the journal, as plain data."""
