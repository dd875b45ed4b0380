"""Many small fits at once: one for each group, or for each window."""
