"""Keeps the file-backed fixes from wearing the disk with copies that are never saved."""

from __future__ import annotations

from time import monotonic

_SECONDS_PER_BYTE = 0.5 / 2**20  # 1% of the time of a disk that writes 200 MiB/s
_MAX_PLACES = 4096


class Backoff:
    """A place in the job whose copy was not saved gets no file for a time, which then doubles."""

    def __init__(self) -> None:
        self._places: dict[int, tuple[int, float]] = {}  # the strikes, and the end of the wait

    def allows(self, place: int) -> bool:
        if place not in self._places:
            return len(self._places) < _MAX_PLACES
        return monotonic() >= self._places[place][1]

    def note_wasted(self, place: int, size: int) -> None:
        strikes = self._places.get(place, (0, 0.0))[0]
        self._places[place] = strikes + 1, monotonic() + size * _SECONDS_PER_BYTE * 2**strikes

    def note_saved(self, place: int) -> None:
        self._places.pop(place, None)
