"""SQL engines: one folder for each database, behind the `Engine`, `Session` and `Database` interfaces."""
