"""What the controller and the agent say to each other, and the files and folders in which they say it."""
