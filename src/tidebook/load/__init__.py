"""The load pipeline, from a source's batches to one commit."""
