"""Tidebook beside the floor and its peers. `python -m benchmarks --help` says how to run them."""
