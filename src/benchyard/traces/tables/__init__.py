"""The tables that describe workloads and clusters: their files, their rows, and the numbers in their cells."""
