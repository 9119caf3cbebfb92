"""Tasks whose points are not listed beforehand: searched ones, those that they need, and those that need them.

key       reads and checks the key `search`
origins   which tasks those are
grid      a task's `params` as a structure that can be asked without listing it
levels    a point as the numbers that the optimiser works with
space     the points that one search may try
unlisted  plans such points, with all that they need
"""
