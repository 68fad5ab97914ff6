"""The interactive shell, on a pseudo-terminal of 60 columns."""

import fcntl
import os
import pty
import select
import stat
import struct
import subprocess
import termios

import pytest
from test_against_duckdb import tool

WIDTH = 60
PROMPT = "skep:default> "
PATIENCE_SECONDS = 120


class Terminal:
    def __init__(self, directory):
        self.screen, device = pty.openpty()
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, WIDTH, 0, 0))
        self.unread = b""
        self.process = subprocess.Popen(
            [tool(os.environ.get("SKEP", "skep"))],
            cwd=directory,
            env={"TERM": "xterm", "HOME": str(directory), "PATH": os.environ["PATH"]},
            stdin=device,
            stdout=device,
            stderr=device,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(device)
        self.read_until(PROMPT)

    def read_until(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.screen], [], [], PATIENCE_SECONDS)[0], self.unread
            self.unread += os.read(self.screen, 4096)
        shown, _, self.unread = self.unread.partition(text.encode())
        return shown.decode()

    def press(self, keys):
        os.write(self.screen, keys.encode())

    def enter(self, keys, until=" s)", prompt=PROMPT):
        """Types a line, and gives what is shown up to the text `until`."""
        self.press(keys + "\r")
        shown = self.read_until(until)
        self.read_until(prompt)
        return shown


@pytest.fixture
def terminal(tmp_path):
    opened = Terminal(tmp_path)
    yield opened
    opened.process.kill()
    opened.process.wait()
    os.close(opened.screen)


def box_lines(shown):
    return [line[line.index("|") :] for line in shown.splitlines() if line.endswith(" |")]


def test_tab_completes_and_a_statement_takes_several_lines(terminal):
    terminal.enter("CREATE TABLE orchards AS SELECT 7 AS hectares;")
    terminal.press("SELECT hect\t\r")
    terminal.read_until("ends the statement")
    assert box_lines(terminal.enter("FROM orc\t;")) == ["| hectares |", "|        7 |"]


def test_a_box_fits_the_terminal_and_cuts_no_value(terminal):
    lines = box_lines(terminal.enter("SELECT 1 AS n, repeat('w ', 100) AS s;"))
    assert max(map(len, lines)) <= WIDTH
    assert "".join(lines).count("w") == 100

    columns = ", ".join(f"{10**12 + n} AS c{n}" for n in range(5))
    assert "| c4    | 1000000000004 |" in box_lines(terminal.enter(f"SELECT {columns};"))


def test_an_endless_result_stops_after_a_hundred_rows(terminal):
    shown = terminal.enter("SELECT * FROM range(1000000000000);")
    assert len(box_lines(shown)) == 101
    assert "the first 100 rows" in shown


def test_an_export_format_is_escaped_on_a_terminal(terminal):
    shown = terminal.enter("!format csv\x16\nSELECT concat(chr(27), '[9J') AS s;")
    assert r"\u{1b}[9J" in shown
    assert "\x1b[9J" not in shown


def test_ctrl_c_cancels_only_the_statement(terminal):
    inside = "skep:default*> "
    terminal.enter("CREATE TABLE t (x BIGINT);")
    terminal.enter("BEGIN;", prompt=inside)
    terminal.enter("INSERT INTO t VALUES (-1);", prompt=inside)
    terminal.press("INSERT INTO t SELECT * FROM range(1000000000000);\r")
    terminal.read_until("rows written")
    terminal.press("\x03")
    terminal.read_until("cancelled")
    terminal.read_until(inside)
    terminal.enter("COMMIT;")
    assert box_lines(terminal.enter("SELECT x FROM t;")) == ["|  x |", "| -1 |"]


def test_history_is_private_and_outlives_the_process(terminal, tmp_path):
    terminal.enter("SELECT 6 * 7 AS n;")
    terminal.enter("SELECT nothing;", until="there is no column")
    terminal.press("\x04")
    assert terminal.process.wait(PATIENCE_SECONDS) == 0
    assert stat.S_IMODE((tmp_path / ".skep_history").stat().st_mode) == 0o600

    again = Terminal(tmp_path)
    assert box_lines(again.enter("\x1b[A\x1b[A")) == ["|  n |", "| 42 |"]
    again.press("quit\r")
    assert again.process.wait(PATIENCE_SECONDS) == 0
