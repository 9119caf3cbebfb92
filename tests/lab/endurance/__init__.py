"""Seeded faults against campaigns on the lab's real sites. See docs/internals/endurance.md."""
