"""The socket on which a job's parent receives its processes' reports. `startup/sitecustomize.py` has the other end.

A process sends lines: first the job's token and its pid, then messages, each a kind and its text. Nothing goes through
a file, so a full disk or a cleared TMPDIR loses no finding, and a killed job leaves nothing behind.
"""

import secrets
import selectors
import socket
import sys
import threading
from collections.abc import Callable

import msgspec

from ... import integrations

# Only Linux has Unix sockets that need no file. Other systems use a port on the loopback interface.
HAS_ABSTRACT_SOCKETS = sys.platform == "linux"
_POLL_SECONDS = 0.02
_MOST_READ_BYTES = 1 << 20

Receiver = Callable[[str, bytes], None]


class Settings(msgspec.Struct):
    """The flags of `run` that hold for every process."""

    emulate: bool = False
    devices: int | None = None
    halt: bool = False
    verify: bool = False
    ops: bool = True
    ignore: list[str] = []
    probes: list[str] = []
    source: list[str] = []

    @classmethod
    def of_job(cls, job: str) -> "Settings":
        return msgspec.json.decode(job.split(" ", 3)[3], type=cls)


class JobListener:
    """The parent's socket, read in a thread of its own so that no process waits for the parent's other work.

    `job` is the text that processes get in their environment: the address, the token, the libraries whose import starts
    a watch, and the settings. `receiver_for` is called with each new process's pid.
    """

    def __init__(self, settings: Settings, receiver_for: Callable[[int], Receiver]) -> None:
        if HAS_ABSTRACT_SOCKETS:
            address = f"cudagraph-job-{secrets.token_hex(8)}"
            self._server = socket.socket(socket.AF_UNIX)
            self._server.bind(f"\0{address}")
            self._server.listen(socket.SOMAXCONN)
        else:
            self._server = socket.create_server(("127.0.0.1", 0))
            address = str(self._server.getsockname()[1])
        self._token, self._receiver_for = secrets.token_hex(16), receiver_for
        self.job = f"{address} {self._token} {','.join(integrations.NAMES)} {msgspec.json.encode(settings).decode()}"
        self.has_read_all = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._read_all, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Read all that has been sent so far, and then no more."""
        self._closing.set()
        self._thread.join()

    def _read_all(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._server, selectors.EVENT_READ)
            try:
                while not self._closing.is_set():
                    self._read_ready(selector, _POLL_SECONDS)
                while self._read_ready(selector, 0):
                    pass
                self.has_read_all = True
            finally:
                # A process would block forever on a socket that nobody reads.
                for key in selector.get_map().values():
                    (key.data.socket if key.data else self._server).close()

    def _read_ready(self, selector: selectors.BaseSelector, timeout: float) -> bool:
        ready = selector.select(timeout)
        for key, _ in ready:
            if key.data is None:
                connection = _Connection(self._server.accept()[0], self._token.encode(), self._receiver_for)
                selector.register(connection.socket, selectors.EVENT_READ, connection)
            elif not key.data.read():
                selector.unregister(key.fileobj)
                key.data.socket.close()
        return bool(ready)


class _Connection:
    def __init__(self, accepted: socket.socket, token: bytes, receiver_for: Callable[[int], Receiver]) -> None:
        self.socket, self._token, self._receiver_for = accepted, token, receiver_for
        self._receiver: Receiver | None = None
        self._unread = bytearray()

    def read(self) -> bool:
        """Read the available lines, and tell whether more may come. A killed process's cut-off last line is dropped."""
        try:
            chunk = self.socket.recv(_MOST_READ_BYTES)
        except ConnectionError:
            return False
        # Any user of the machine can connect. The first line is sent at once, and so arrives whole.
        if not self._receiver and not self._unread and not secrets.compare_digest(chunk.split(b" ")[0], self._token):
            return False
        self._unread += chunk
        if b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in filter(None, lines):
                kind, _, text = bytes(line).partition(b" ")
                if self._receiver:
                    self._receiver(kind.decode(), text)
                else:
                    self._receiver = self._receiver_for(int(text))
        return bool(chunk)
