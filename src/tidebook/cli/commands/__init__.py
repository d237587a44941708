"""A module for each command. They import the API only when called, since `--help` loads them all."""
