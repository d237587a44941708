"""The HTTP client that API sources and destinations share.

It has three layers: a `Requester` builds a unit's requests from the config, a `Client` retries and redirects them, and
a `Transport` sends one.
"""
