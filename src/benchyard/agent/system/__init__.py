"""Reading the host: its processes, kernel files, CPUs, accelerators and container engines."""
