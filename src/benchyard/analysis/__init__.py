"""From stored output to verdicts, metrics, statistics and exports. Reads the store only."""
