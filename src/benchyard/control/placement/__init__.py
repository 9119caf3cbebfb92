"""Which hosts a run goes to."""
