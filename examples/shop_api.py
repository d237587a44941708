"""A small shop's API, for the example projects to run against: python shop_api.py [PORT]"""

import json
import secrets
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PASSWORD = "open-sesame"
ORDERS = [
    {"id": n, "day": f"2026-01-0{1 + n % 3}", "status": "cancelled" if n % 6 == 0 else "paid", "amount": 10 * n}
    for n in range(1, 13)
]
tokens, exports, contacts = set(), {}, {}


def list_orders(query):
    found = [order for order in ORDERS if order["day"] == query["day"] and order["id"] > int(query.get("after", 0))]
    return 200, {"data": found[:3], "meta": {"next": found[2]["id"] if len(found) > 3 else None}}


def sign_in(form):
    if form.get("password") != PASSWORD:
        return 401, {"error": "wrong password"}
    tokens.add(token := secrets.token_hex(16))
    return 200, {"access_token": token, "expires_in": 3600}


def poll(number):
    exports[number]["polls"] += 1
    if exports[number]["polls"] < 2:
        return 200, {"status": "running"}
    return 200, {"status": "complete", "download_url": f"/exports/{number}/orders.csv"}


def download(number):
    found = [order for order in ORDERS if order["day"] == exports[number]["day"]]
    return 200, "id,day,amount\n" + "".join(f"{order['id']},{order['day']},{order['amount']}\n" for order in found)


def add_contact(contact):
    if "@" not in contact["email"]:
        return 422, {"error": "not an email address"}
    contacts[contact["external_id"]] = contact
    return 201, {"id": f"c{contact['external_id']}"}


def answer(method, path, query, body, token):
    match method, *path.strip("/").split("/"):
        case "GET", "orders":
            return list_orders(query)
        case "GET", "orders", number:
            return 200, {"id": int(number), "carrier": "post", "lines": [{"sku": "tea", "quantity": int(number)}]}
        case "POST", "exports":
            exports[number := uuid.uuid4().hex] = {"day": json.loads(body)["day"], "polls": 0}
            return 202, {"id": number}
        case "GET", "exports", number, *file:
            return download(number) if file else poll(number)
        case "POST", "sessions":
            return sign_in(dict(parse_qsl(body)))
        case "GET", "payouts":
            return (200, [{"id": 1, "amount": 600}]) if token in tokens else (401, {"error": "sign in"})
        case "POST", "contacts":
            return add_contact(json.loads(body))
        case "GET", "contacts":
            return 200, list(contacts.values())
    return 404, {"error": "no such resource"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, content = answer(self.command, url.path, dict(parse_qsl(url.query)), body, token)
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/csv" if isinstance(content, str) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8002), Handler).serve_forever()
