"""Chooses the points of a search. It takes plain numbers, does no I/O, and knows nothing of campaigns.

`problem` has the types, `chooser` the next point, and `finalists` the points that are worth measuring again.
"""
