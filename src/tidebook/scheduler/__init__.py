"""Fires schedules when they are due, and notices jobs that are late."""
