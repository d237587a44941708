"""Spark's tables as a destination, and the loads that Spark does by itself."""
