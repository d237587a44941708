"""DuckDB: a file that one process at a time can write."""
