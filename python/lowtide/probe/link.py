"""Messages to the watcher: one JSON datagram each, on a socket that lives only that long."""

from __future__ import annotations

import _socket
import time

from .errors import reraise_if_foreign

PROTOCOL = 1
_PATIENCE = 1.0  # seconds
_MOST_SILENCES = 2
_PAUSE_AFTER_SILENCE = 60.0


class Link:
    def __init__(self, address: str, *, is_vital: bool = False) -> None:
        """A watcher that is slow for want of memory must still be heard, if that `is_vital`."""
        self._pause = _PATIENCE if is_vital else _PAUSE_AFTER_SILENCE
        self._address = "\0" + address
        self._silences = 0
        self._wait_again_at = 0.0
        self.is_open = True

    def send(self, message: dict[str, object], *, wait: bool) -> bytes | None:
        """With `wait`, returns the reply, which comes once the watcher has measured this moment."""
        wait = wait and time.monotonic() >= self._wait_again_at
        try:
            reply = self._exchange(encode({"type": "probe", "protocol": PROTOCOL, **message}), wait)
        except OSError as error:
            reraise_if_foreign(error)
            if isinstance(error, ConnectionRefusedError):
                self.is_open = False
            elif isinstance(error, _socket.timeout):
                self._note_silence()
            return None
        if wait:
            self._silences = 0
        return reply

    def _exchange(self, text: str, wait: bool) -> bytes | None:
        socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
        try:
            socket.settimeout(_PATIENCE if wait else 0)
            if wait:
                socket.bind("")  # any free address, for the reply
            socket.connect(self._address)
            socket.send(text.encode("ascii"))
            return socket.recv(4096) if wait else None
        finally:
            socket.close()

    def _note_silence(self) -> None:
        """A watcher that is stopped or stuck must not slow the job."""
        self._silences += 1
        if self._silences >= _MOST_SILENCES:
            self._wait_again_at = time.monotonic() + self._pause


def encode(value: object) -> str:
    """JSON without the json module, which is not loaded at start-up. Leaves out None and False."""
    if isinstance(value, dict):
        kept = (item for item in value.items() if item[1] is not None and item[1] is not False)
        return "{" + ",".join(f"{encode(key)}:{encode(item)}" for key, item in kept) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(encode, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    if value.isascii() and value.isprintable() and '"' not in value and "\\" not in value:
        return '"' + value + '"'
    units = value.encode("utf-16-be", "replace").hex()
    return '"' + "".join("\\u" + units[at : at + 4] for at in range(0, len(units), 4)) + '"'
