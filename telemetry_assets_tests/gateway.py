"""A loopback stand-in for the proxy before a Prometheus, which can fail in the ways that real ones do."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import requests

from telemetry_assets_tests.servers import LOOPBACK


class Request(NamedTuple):
    number: int
    method: str
    path: str
    parameters: dict
    headers: dict

    def forwarded(self, upstream):
        """The real server's answer, as a status and decoded JSON."""
        sent = {"params" if self.method == "GET" else "data": self.parameters}
        reply = requests.request(self.method, upstream + self.path, timeout=60, **sent)
        return reply.status_code, reply.json()


@contextmanager
def gateway(answer, tls=None):
    """Yield the address and the requests so far. `answer(request)` gives a status, a body and maybe headers."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            address = urlsplit(self.path)
            form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            parameters = dict(parse_qsl(address.query or form))
            seen.append(Request(len(seen), self.command, address.path, parameters, dict(self.headers)))
            status, body, *headers = answer(seen[-1])
            content = (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            for name, value in ({"Content-Length": len(content)} | dict(*headers)).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://{LOOPBACK}:{server.server_port}", seen
        finally:
            server.shutdown()
