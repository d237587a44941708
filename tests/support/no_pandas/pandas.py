"""Hides pandas, which only Spark and a data set bring in, and which Arrow would import in every process."""

raise ModuleNotFoundError("No module named 'pandas'", name="pandas")
