"""The built-in destinations: what a load's `to` can write."""
