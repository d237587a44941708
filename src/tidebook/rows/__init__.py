"""Rows between a source and a destination: type inference, shaping, checks and checksums. Start with staging.py."""
