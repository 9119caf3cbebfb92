"""Statistics of plain numbers. Nothing here knows of runs or files. docs/tasks/comparing.md gives the methods."""
