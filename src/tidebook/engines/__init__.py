"""SQL engines: one folder for each database, behind the `Session` and `Database` interfaces."""
