"""Which runs need which: the graph of a plan, and how far a controller has come in it."""
