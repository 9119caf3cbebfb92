"""The cluster logs, which simulations, replays and campaigns all write from the same events."""
