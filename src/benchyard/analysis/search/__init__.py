"""The pictures of a search: its progress, its front, and which parameters matter."""
