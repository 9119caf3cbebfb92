"""Charts of results. The report and `plot` draw the same ones."""
