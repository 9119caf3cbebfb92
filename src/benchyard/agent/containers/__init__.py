"""Running attempts in containers."""
