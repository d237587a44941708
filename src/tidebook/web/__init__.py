"""What `tidebook serve` runs: the web pages, the HTTP API and the scheduler's loop. All of them call the Python API."""

from tidebook.web.guard import Access
from tidebook.web.server import Server

__all__ = ["Access", "Server"]
