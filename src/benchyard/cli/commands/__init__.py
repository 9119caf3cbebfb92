"""One module for each command. A command imports the API when it runs, so that `--help` is quick."""
