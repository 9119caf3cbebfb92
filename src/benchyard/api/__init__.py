"""Opens campaigns and results, and wires the other packages together.

It has the classes that `benchyard` exports, and one module for the work of each command. The command line uses nothing
else. Only the names that `benchyard` itself exports are promised to users.
"""
