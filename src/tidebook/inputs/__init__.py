"""Rows that steer a job: `each_row` and `lookup`."""
