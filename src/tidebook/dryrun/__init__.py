"""Shows what jobs would do without changing anything: the dry run and `preview`."""
