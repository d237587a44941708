"""The HTTP source, `from: {url}`. Start with source.py, which holds the loop over the pages."""
