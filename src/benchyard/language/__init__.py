"""Values, expressions and placeholders: the small language inside campaign files. Pure."""
