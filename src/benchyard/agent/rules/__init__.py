"""Pure rules that the controller and the agent both follow."""
