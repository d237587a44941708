"""Tidebook runs date-driven data jobs and keeps the books on them."""
