"""What to do next (`controller`: events in, actions out, no I/O), and the loop that does it (`session`)."""
