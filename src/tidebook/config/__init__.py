"""YAML to a validated, immutable Project."""
