"""Sources yield Arrow batches, and destinations commit units."""
