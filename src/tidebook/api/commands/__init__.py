"""What each command does, in a module of its name. `plan`, `run` and `backfill` need only `execution`."""
