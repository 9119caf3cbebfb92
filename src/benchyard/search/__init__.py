"""Runs the searches of a campaign. Only a campaign with a `search` key imports this package.

`campaign/search/` has their spaces and plans their points. `analysis/optimiser/` chooses the points, and
`analysis/data/searches.py` reads finalists and winners from the results.

searches       the campaign's searches, with the points that each has tried
history        takes the tried points over from earlier snapshots, as far as their results still hold
source         the run source: it keeps the slots busy, measures the finalists, and adds what needs the winners
task_searches  the searches of one task while they run
choosing       connects a space to the optimiser
slots          how many runs a search keeps under way
wording        what the user is told before the first run
"""
