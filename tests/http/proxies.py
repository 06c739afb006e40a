"""A forward proxy on loopback, which reaches nothing but loopback."""

import contextlib
import re
import select
import socket
import socketserver
import threading


def _relay(first, second):
    other = {first: second, second: first}
    with contextlib.suppress(OSError):
        while True:
            (ready, *_), _, _ = select.select(other, [], [])
            if not (data := ready.recv(1 << 16)):
                return
            other[ready].sendall(data)


@contextlib.contextmanager
def forwarding():
    """Its address, and the head of each connection's first request."""
    heads = []

    class Handler(socketserver.StreamRequestHandler):
        rbufsize = 0

        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n"))
            heads.append(head.decode())
            port = int(re.search(rb"127\.0\.0\.1:([0-9]+)", head)[1])
            with socket.create_connection(("127.0.0.1", port)) as server:
                if head.startswith(b"CONNECT"):
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    server.sendall(head + b"\r\n")
                _relay(self.connection, server)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_address[1]}", heads
        finally:
            proxy.shutdown()
