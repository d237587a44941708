"""Rows that parameterize a job: `each_row` and `lookup`."""
