"""The web pages and the HTTP API: parse, call the API, render."""

from tidebook.web.guard import Access
from tidebook.web.server import Server

__all__ = ["Access", "Server"]
