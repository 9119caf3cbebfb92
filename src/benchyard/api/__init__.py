"""The classes behind the names that `benchyard` exports."""
