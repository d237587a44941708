"""Plain files and Delta tables as destinations."""
