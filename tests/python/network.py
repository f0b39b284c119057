"""A relay that can break its connections, and a name server, both on loopback."""

import contextlib
import socket
import socketserver
import struct
import threading


@contextlib.contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    try:
        yield server
    finally:
        server.shutdown()
        thread.join()
        server.server_close()


class Relay(socketserver.ThreadingTCPServer):
    """Passes each connection on to the next of the targets, and from then on to the last.

    Each of the first connections is broken after its limit of bytes from the server. A break loses
    the replies that gRPC has received and the client has not yet read, so a test that needs one of
    them read gives a semaphore as `may_break`, and each break waits for it.
    """

    daemon_threads = True

    def __init__(self, targets, limits=(), address=("127.0.0.1", 0), may_break=None):
        super().__init__(address, None)
        self.may_break = may_break
        self.targets, self.limits, self.breaks = list(targets), list(limits), 0
        self.address = "{}:{}".format(*self.server_address)

    def finish_request(self, request, client_address):
        target = self.targets.pop(0) if len(self.targets) > 1 else self.targets[0]
        limit = self.limits.pop(0) if self.limits else float("inf")
        host, port = target.split(":")
        with socket.create_connection((host, int(port))) as upstream:
            threading.Thread(target=self._copy, args=[request, upstream], daemon=True).start()
            self._copy(upstream, request, limit)

    def _copy(self, source, sink, limit=float("inf")):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 14):
                if (limit := limit - len(data)) < 0:
                    if self.may_break is not None:
                        self.may_break.acquire(timeout=60)
                    self.breaks += 1
                    break
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class NameServer(socketserver.UDPServer):
    """Says that every name has these IPv4 addresses, and nothing else."""

    def __init__(self, hosts):
        super().__init__(("127.0.0.1", 0), None)
        self.hosts = hosts

    def finish_request(self, request, client_address):
        query, channel = request
        end = query.index(b"\0", 12) + 5
        hosts = self.hosts if query[end - 4 : end - 2] == b"\0\1" else []
        header = query[:2] + struct.pack(">5H", 0x8180, 1, len(hosts), 0, 0)
        records = [struct.pack(">3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(h) for h in hosts]
        channel.sendto(header + query[12:end] + b"".join(records), client_address)
