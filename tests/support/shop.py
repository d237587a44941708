"""A source whose rows a test can change, and a job that loads it day by day."""

from datetime import UTC, datetime, timedelta

from support.api import Reply

JOB = """
jobs:
  orders:
    window: {start: 2026-01-01, every: day}
    from:
      url: URL/orders
      query: {since: "${window.start}", until: "${window.end}"}
      records: data
      paginate: {cursor: next, param: after}
    to: {table: orders}
    retry: {attempts: 1}
"""


class Shop:
    """Four orders a day, six hours apart, from 2025-12-01 for 200 days, served three to a page."""

    def __init__(self, api):
        first = datetime(2025, 12, 1, tzinfo=UTC)
        self.orders = [{"id": n, "at": first + timedelta(hours=6 * n), "amount": n % 7} for n in range(800)]
        self.broken_days = set()
        self.api = api
        self.job = JOB.replace("URL", api.url)
        api.on("/orders", self.page)

    def between(self, since, until):
        since, until = (datetime.fromisoformat(edge).astimezone(UTC) for edge in (since, until))
        return [order for order in self.orders if since <= order["at"] < until]

    def ids(self, since, until):
        return [(order["id"],) for order in self.between(since, until)]

    def page(self, request):
        if request.query["since"][:10] in self.broken_days:
            return Reply({"error": "broken"}, 400)
        orders, skip = self.between(request.query["since"], request.query["until"]), int(request.query.get("after", 0))
        data = [{**order, "at": order["at"].isoformat()} for order in orders[skip : skip + 3]]
        return {"data": data, "next": skip + 3 if skip + 3 < len(orders) else None}

    def days_asked(self):
        """The windows that were fetched since the last call."""
        requests, self.api.requests[:] = list(self.api.requests), []
        return sorted(request.query["since"][:10] for request in requests if "after" not in request.query)
