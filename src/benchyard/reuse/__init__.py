"""Whether stored results still hold.

A run's id covers what the campaign file declares. This package covers what it does not: the files, programs, git
revisions, variables and hosts that the runs use all the same.

Those are a run's dependencies. docs/reference/reuse.md has the rules as users see them.

1. Finding them. `search` reads a point's commands, and the scripts that they lead to, and gives a `usage.Usage`. It
   asks `surroundings` what is on this machine. `uses` has the usage of each task and point.
2. Recording them. At each `benchyard run`, `survey` stores the state of every dependency.
3. Comparing. `review` compares the survey that each of the `stored` runs was measured under with today's. `here` does
   that for this machine, and `hosts` for sites and other hosts. Each difference is a `stored.Change`.

A change is certain if the run surely depends on it. The run is then made again. After any other, the user is asked.

`resume`, `rejudge`, `peers` and `unattended` have the other reasons to set a stored result aside.
"""
