"""Which run is next, and which hosts it goes to. `placer` is the way in."""
