"""Scaling studies: speed-up, efficiency, a fitted law and its predictions, over a count of workers."""
