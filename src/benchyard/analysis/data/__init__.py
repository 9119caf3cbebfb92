"""Stored results as rows, and as samples for each point."""
