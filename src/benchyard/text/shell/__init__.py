"""Puts values into a shell script, each quoted for the place where its placeholder stands."""
