"""Messages between processes, over abstract Unix sockets. These have no file and no port, so nothing is left behind."""

import contextlib
import json
import os
import queue
import secrets
import socket
import struct
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

_PREFIX = "\0cudagraph-inspector-nccl-"
_SIZES, _CREDENTIALS = struct.Struct("<QQ"), struct.Struct("iII")


class Message(NamedTuple):
    sender: str
    header: dict[str, Any]
    payload: bytes = b""


def start_thread(target: Callable[..., None], *args: object) -> None:
    threading.Thread(target=target, args=args, name="emulated NCCL", daemon=True).start()


class Links:
    """This process's sockets. Reader threads empty them into `inbox` and wait for nothing else, so a send always ends.

    A process's last message is of the kind "gone".
    """

    def __init__(self) -> None:
        self.address = secrets.token_hex(16)
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._outgoing: dict[str, socket.socket] = {}
        self._sending: dict[str, threading.Lock] = {}
        self._heard_from: set[str] = set()
        self._sockets = [listener := socket.socket(socket.AF_UNIX)]
        listener.bind(_PREFIX + self.address)
        listener.listen(socket.SOMAXCONN)
        start_thread(self._accept, listener)

    def send(self, address: str, header: dict[str, Any], payload: bytes = b"") -> None:
        if address == self.address:
            return self.inbox.put(Message(address, header, payload))
        text = json.dumps([self.address, header]).encode()
        try:
            with self._sending.setdefault(address, threading.Lock()):
                link = self._outgoing.get(address) or self._connect(address)
                link.sendall(_SIZES.pack(len(text), len(payload)) + text + payload, socket.MSG_NOSIGNAL)
        except ConnectionError:
            # If the peer ever sent anything, its reader thread reports it gone after its last message.
            if address not in self._heard_from:
                self.inbox.put(Message(address, {"kind": "gone"}))
        return None

    def close_in_child(self) -> None:
        """Close the sockets in a forked child, where they would hide the parent's death."""
        for link in self._sockets:
            with contextlib.suppress(OSError):
                os.close(link.detach())

    def _connect(self, address: str) -> socket.socket:
        link = socket.socket(socket.AF_UNIX)
        link.setblocking(True)
        if link.connect_ex(_PREFIX + address) or not _is_same_user(link):
            link.close()
            raise ConnectionRefusedError
        self._sockets.append(link)
        self._outgoing[address] = link
        return link

    def _accept(self, listener: socket.socket) -> None:
        # The program may have given all new sockets a timeout.
        listener.setblocking(True)
        while True:
            link, _ = listener.accept()
            if _is_same_user(link):
                link.setblocking(True)
                self._sockets.append(link)
                start_thread(self._read, link)
            else:
                link.close()

    def _read(self, link: socket.socket) -> None:
        sender = None
        with link, contextlib.suppress(ConnectionError):
            while True:
                text_size, payload_size = _SIZES.unpack(_receive(link, _SIZES.size))
                sender, header = json.loads(_receive(link, text_size))
                self._heard_from.add(sender)
                self.inbox.put(Message(sender, header, _receive(link, payload_size)))
        if sender:
            self.inbox.put(Message(sender, {"kind": "gone"}))


def _is_same_user(link: socket.socket) -> bool:
    _, user, _ = _CREDENTIALS.unpack(link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return user == os.geteuid()


def _receive(link: socket.socket, nbytes: int) -> bytes:
    parts = []
    while nbytes:
        parts.append(link.recv(nbytes, socket.MSG_WAITALL))
        if not parts[-1]:
            raise ConnectionResetError
        nbytes -= len(parts[-1])
    return b"".join(parts)
