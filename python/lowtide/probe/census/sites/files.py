"""Reads the job's source files, each at most once."""

from __future__ import annotations

import os
import stat

from ...cells import compiled_source
from ...frames import PROBE_START_TIME, reraise_if_from_job

_MAX_FILE_BYTES = 512 * 1024
_MAX_KEPT_BYTES = 4 * 1024 * 1024

_sources: dict[str, bytes] = {}  # empty for a file that cannot be used


def source_of(file: str) -> bytes:
    """Empty if the file has changed since the process began, and so may not be what runs."""
    if cell := compiled_source(file):
        return cell.encode()
    if file not in _sources:
        _sources[file] = b""
        room = min(_MAX_KEPT_BYTES - sum(map(len, _sources.values())), _MAX_FILE_BYTES)
        try:
            status = os.stat(file)
            is_unchanged = status.st_mtime <= PROBE_START_TIME
            if stat.S_ISREG(status.st_mode) and is_unchanged and status.st_size <= room:
                with open(file, "rb") as opened:
                    _sources[file] = opened.read().removeprefix(b"\xef\xbb\xbf")
        except (OSError, ValueError) as error:
            reraise_if_from_job(error)
    return _sources[file]
