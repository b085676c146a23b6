"""A site with one page behind a login. Its cart lives in the page, so a new page has an empty one."""

from http.server import BaseHTTPRequestHandler

SHOP = """<h1>Welcome</h1><output>0</output>
<button onclick="document.querySelector('output').value++">Add</button>"""


class Portal(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200)
        self.send_header("Set-Cookie", "session=open")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        is_logged_in = self.headers["Cookie"] == "session=open"
        self.wfile.write(SHOP.encode() if is_logged_in else b"<h1>Please log in</h1>")

    def log_message(self, *args):
        """It would print each request."""
