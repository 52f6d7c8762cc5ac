"""Runs a command on a real pseudo-terminal, and keeps the screen that a user would see."""

import codecs
import contextlib
import fcntl
import os
import re
import struct
import termios
import threading

from support.harness import wait_until


class Terminal:
    """It obeys only "erase below" and "cursor up", and notes any other control as `trouble`."""

    def __init__(self, start, *command, kind="xterm"):
        self.lines, self.written, self.trouble = [""], "", []
        self._row = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._master, slave = os.openpty()
        self.resize(columns=80, rows=24)
        self.modes_at_start = self.modes()
        self.process = start(
            *command,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env=os.environ | {"TERM": kind},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def modes(self):
        return termios.tcgetattr(self._master)

    def resize(self, columns, rows):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    @property
    def text(self):
        return "\n".join(self.lines)

    def wait_for(self, pattern):
        """The match, and so the screen at that moment."""
        found = []
        wait_until(lambda: found.append(re.search(pattern, self.text, re.DOTALL)) or found[-1])
        return found[-1]

    def wait(self):
        """The exit code. The cursor must have been left on an empty last line."""
        code = self.process.wait(30)
        self._reader.join(30)
        self._read()  # Linux may report the end while the last output is still queued
        assert self.trouble == []
        assert (self._row, self.lines[-1]) == (len(self.lines) - 1, "")
        assert self.modes() == self.modes_at_start
        os.close(self._master)
        return code

    def _read(self):
        with contextlib.suppress(OSError):  # the command has ended
            while text := self._decoder.decode(os.read(self._master, 65536)):
                self.written += text
                self._replay()

    def _replay(self):
        lines, row, column, trouble = [""], 0, 0, []
        for token in re.findall(r"\x1b\[\d*[AJ]|[\0-\x1f]|[^\0-\x1f]+", self.written):
            if token == "\r":
                column = 0
            elif token == "\n":
                row += 1
                lines += [""] * (row + 1 - len(lines))
            elif token == "\x1b[J":
                lines[row:] = [lines[row][:column]]
            elif token.startswith("\x1b["):
                row -= int(token[2:-1])
            elif token < " ":
                trouble.append(token)
            else:
                lines[row] = lines[row][:column] + token + lines[row][column + len(token) :]
                column += len(token)
        self.lines, self._row, self.trouble = lines, row, trouble
