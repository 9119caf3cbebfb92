"""The plug-ins that serve sites. `registry` finds them by name, and nothing outside this folder names one."""
