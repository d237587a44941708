"""The commands that are neither a plain run nor a report, such as `skip`, `prune` and `export`."""
