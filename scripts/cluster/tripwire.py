"""Runs on the store. Serves one image, and reports who asks for it, so that a fault strikes a worker in mid-step.

The first request for /NAME/FAULT prints the fault and the client's address, and waits for a line in reply.
"""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock

PORT = 8000
_tripped, _lock = set[str](), Lock()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        with _lock:
            if self.path not in _tripped:
                _tripped.add(self.path)
                print(self.path.rpartition("/")[2], self.client_address[0], flush=True)
                sys.stdin.readline()
        image = Path(sys.argv[1]).read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(image)))
        self.end_headers()
        self.wfile.write(image)


if __name__ == "__main__":
    ThreadingHTTPServer(("store", PORT), _Handler).serve_forever()
