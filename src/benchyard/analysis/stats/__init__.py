"""Statistics of plain numbers. Nothing here knows of runs or files. docs/comparing.md gives the methods."""
