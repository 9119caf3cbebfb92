"""What adds runs to a campaign while it is under way."""
