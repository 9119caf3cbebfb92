"""Seeded faults against campaigns on the lab's real sites. See docs/endurance.md."""
