"""Running jobs together: groups, batches, their gates, and recovery jobs."""
