"""Other tools' configuration as campaigns. Files are only read: nothing in them is run, and no host is contacted."""
