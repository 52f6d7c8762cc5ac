"""Sends messages to the watcher. Each is one JSON datagram, on a connection opened only for it."""

from __future__ import annotations

from time import monotonic

from . import cells
from .frames import reraise_if_from_job
from .system import LinkTimeout, send_datagram
from .typedefs import Any

_REPLY_TIMEOUT = 1.0  # seconds
_MAX_TIMEOUTS = 2  # in a row; then the probe backs off, so a stuck watcher cannot slow the job
_BACKOFF = 60.0  # seconds in which messages are sent without waiting for replies
_MAX_CELL_LENGTH = 60_000  # as JSON; a message may have 64 KiB


class Link:
    def __init__(self, address: str, *, needs_replies: bool) -> None:
        """`needs_replies` shortens the backoff: low memory slows the watcher as a rescue nears."""
        self._backoff = _REPLY_TIMEOUT if needs_replies else _BACKOFF
        self._address = address
        self._timeouts = 0
        self._backoff_end = 0.0
        self._cells_sent: set[str] = set()
        self.is_open = True

    def send(self, message: dict[str, object], *, wait: bool) -> bytes | None:
        """With `wait`, returns the reply, which the watcher sends after measuring the job."""
        if cells.running_shell() is not None:
            message = self._with_cell_names(message)
        return self._send(message, wait=wait)

    def _with_cell_names(self, value: Any) -> Any:
        """Names each location by its cell. The watcher gets that cell first, to quote the line."""
        if isinstance(value, dict):
            return {key: self._with_cell_names(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(self._with_cell_names, value)]
        if not isinstance(value, str):
            return value
        location = cells.renamed(value)
        name = location.rpartition(":")[0]
        number = name[len(cells.PREFIX) : -1]
        if name.startswith(cells.PREFIX) and number.isdecimal() and name not in self._cells_sent:
            self._cells_sent.add(name)
            source = cells.typed_cells().get(int(number), "")
            if len(_to_json(source)) <= _MAX_CELL_LENGTH:
                self._send({"event": "cell", "cell": {"name": name, "source": source}}, wait=True)
        return location

    def _send(self, message: dict[str, object], *, wait: bool) -> bytes | None:
        wait = wait and monotonic() >= self._backoff_end
        try:
            data = _to_json({"type": "probe", **message}).encode("ascii")
            reply = send_datagram(self._address, data, _REPLY_TIMEOUT if wait else 0)
        except OSError as error:
            reraise_if_from_job(error)
            if isinstance(error, ConnectionRefusedError):
                self.is_open = False
            elif isinstance(error, LinkTimeout):
                self._timeouts += 1
                if self._timeouts >= _MAX_TIMEOUTS:
                    self._backoff_end = monotonic() + self._backoff
            return None
        if wait:
            self._timeouts = 0
        return reply


def _to_json(value: object) -> str:
    """Omits fields that are None or False. The json module is not loaded at start-up."""
    if isinstance(value, dict):
        kept = (item for item in value.items() if item[1] is not None and item[1] is not False)
        return "{" + ",".join(f"{_to_json(key)}:{_to_json(item)}" for key, item in kept) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_to_json, value)) + "]"
    if not isinstance(value, str):
        return str(value).lower()
    return '"' + (value if _is_plain(value) else "".join(map(_escaped, value))) + '"'


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable() and '"' not in text and "\\" not in text


def _escaped(character: str) -> str:
    if _is_plain(character):
        return character
    digits = character.encode("utf-16-be", "replace").hex()
    return "".join("\\u" + digits[i : i + 4] for i in range(0, len(digits), 4))
