"""The files that describe workloads and clusters, one module for each format."""
