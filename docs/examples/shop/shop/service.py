import json
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shop.database import transaction

NEXT_STATE = {"pay": ("placed", "paid"), "ship": ("paid", "shipped")}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with transaction(self.server.database) as database:
            status, body = self.answer(database, self.command, self.path.strip("/").split("/"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    do_POST = do_GET

    def answer(self, database, method, path):
        match method, path:
            case "GET", ["health"]:
                return 200, "ok"
            case "GET", [tenant, "products"]:
                rows = database.execute("SELECT sku, cents FROM products WHERE tenant = ?", [tenant])
                return 200, dict(map(tuple, rows))
            case "POST", [tenant, "orders", sku]:
                order = database.execute(
                    "INSERT INTO orders (tenant, sku, cents)"
                    " SELECT tenant, sku, cents FROM products WHERE tenant = ? AND sku = ?",
                    [tenant, sku],
                )
                return (201, order.lastrowid) if order.rowcount else (404, "no such product")
            case "POST", [tenant, "orders", order, step] if step in NEXT_STATE:
                time.sleep(0.2)  # a payment gateway or a warehouse
                before, after = NEXT_STATE[step]
                changed = database.execute(
                    "UPDATE orders SET state = ? WHERE id = ? AND tenant = ? AND state = ?",
                    [after, order, tenant, before],
                )
                if not changed.rowcount:
                    return 409, f"the order is not {before}"
                if step == "pay":
                    self.charge(order)
                return 200, after
        return 404, "no such page"

    def charge(self, order):
        with closing(HTTPConnection("127.0.0.1", int(self.headers["Gateway"]), timeout=30)) as gateway:
            gateway.request("POST", f"/charges/{order}")
            gateway.getresponse().read()

    def log_message(self, *args):
        pass


def main():
    database, port = sys.argv[1:]
    with ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) as server:
        server.database = database
        server.serve_forever()
