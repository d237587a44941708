"""The HTTP client that API sources and destinations share."""
