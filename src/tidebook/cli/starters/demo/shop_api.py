"""The API of an imaginary shop, on localhost only. Start it with: python shop_api.py PORT

Like a real API it needs a token, serves pages, fails now and then, and lists orders by their last change.
"""

import itertools
import json
import random
import sys
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

TOKEN = "demo-token-0123456789"
PAGE_SIZE = 50
PRICES = {"tide table": 450, "logbook": 1200, "barometer": 8990, "sextant": 24900}


class Shop(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.requests = itertools.count(1)
        self.broken_day: date | None = None
        self.changes: dict[int, dict[str, Any]] = {}
        """New values for some orders, by id."""

    def orders(self, since: datetime, until: datetime) -> Iterator[dict[str, Any]]:
        """The orders that were placed or last changed in this period, by id."""
        days = {*range(since.toordinal(), until.toordinal() + 1), *(number // 1000 for number in self.changes)}
        for order in (order for day in sorted(days) for order in orders_of(date.fromordinal(day))):
            order |= self.changes.get(order["id"], {})
            if since <= order["updated_at"] < until:
                yield order


def orders_of(day: date) -> Iterator[dict[str, Any]]:
    rng = random.Random(day.toordinal())
    for n in range(rng.randint(90, 160)):
        placed = datetime.combine(day, time(), UTC) + timedelta(seconds=rng.randrange(86400))
        product, quantity = rng.choice(list(PRICES)), rng.randint(1, 3)
        customer = {"id": f"{rng.randrange(900):05}", "country": rng.choice(["DE", "NO", "PT", "SG"])}
        order = {"id": day.toordinal() * 1000 + n, "placed_at": placed, "updated_at": placed, "product": product}
        yield {**order, "quantity": quantity, "amount": PRICES[product] * quantity / 100, "customer": customer}


class Handler(BaseHTTPRequestHandler):
    server: Shop

    def do_GET(self) -> None:
        query = dict(parse_qsl(urlsplit(self.path).query))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401, {"error": "unknown token"})
        if next(self.server.requests) % 29 == 0:
            return self.reply(503, {"error": "busy"})
        since, until = datetime.fromisoformat(query["since"]), datetime.fromisoformat(query["until"])
        if since.date() == self.server.broken_day:
            return self.reply(404, {"error": "this day is being moved to the archive"})
        rest = [order for order in self.server.orders(since, until) if order["id"] > int(query.get("after", 0))]
        after = rest[PAGE_SIZE - 1]["id"] if len(rest) > PAGE_SIZE else None
        return self.reply(200, {"data": rest[:PAGE_SIZE], "meta": {"next": after}})

    def reply(self, status: int, body: dict[str, Any]) -> None:
        content = json.dumps(body, default=datetime.isoformat).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    Shop(int(sys.argv[1])).serve_forever()
