"""The subcommands. They import the API only when called, because `--help` loads all of them."""
