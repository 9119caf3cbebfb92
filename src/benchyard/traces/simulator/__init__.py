"""The scheduling simulator. It is entered through `simulation.Simulation`."""
