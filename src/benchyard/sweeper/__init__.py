"""`Sweeper`: a sweep for the user's own loops, with a store of its own."""
