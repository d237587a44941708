"""Doing what a plan says: claims, attempts, retries, groups, batches and alerts."""
