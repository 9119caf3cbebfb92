"""Whether stored results still hold.

A run's id covers what the campaign file declares. This package covers what it does not: the files, programs, git
revisions, variables and hosts that the runs use all the same.

`search` works out what a point's commands use, `survey` records the state of those things at each `run`, and `review`
compares the state that each result was measured in with today's.
"""
