"""Threads, processes, signals, exits and terminals."""

import os
import pty
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import skep


def test_threads_share_a_connection_and_lose_no_update(db, stock):
    def work(number):
        for step in range(10):
            stock.update({"n": "n + 1"}, "id = 1")
            # A one-shot stream must survive the retries too.
            stock.upsert(iter([pa.table({"id": [2, 100 + 10 * number + step]})]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (stock.scan("n", "id = 1").fetchall(), stock.count()) == ([(50,)], 43)


def test_begin_belongs_to_its_thread(db, stock):
    db.sql("BEGIN; DELETE FROM stock WHERE id = 1")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(stock.insert, [{"id": 9}]).result()
    db.sql("ROLLBACK")
    assert stock.count() == 4


def test_a_write_holds_neither_the_gil_nor_the_connection(db, stock):
    def pieces():
        yield pa.table({"id": [8]})
        other = threading.Thread(target=stock.insert, args=([{"id": 9}],))
        other.start()
        other.join()

    stock.insert(pieces())
    assert stock.count() == 5


def test_a_source_that_uses_its_own_transaction_is_refused(db, stock):
    with db.transaction() as tx:
        pieces = (tx.sql("SELECT ? AS id", [key]) for key in (8, 9))
        with pytest.raises(skep.InvalidInputError, match="its own transaction"):
            tx.table("stock").insert(pieces)


ENDLESS = "SELECT a.n + b.n + c.n AS n FROM t a, t b, t c WHERE (a.n + b.n + c.n) % 1000 = 0"


@pytest.mark.parametrize(
    "call",
    [
        f"db.sql('SELECT count(*) FROM ({ENDLESS}) x').fetchall()",
        f"db.sql('INSERT INTO t {ENDLESS}')",
        f"table.insert(db.sql('{ENDLESS}'))",
        "table.insert(itertools.repeat(pyarrow.table({'n': [1]})))",
        f"with db.transaction() as tx: tx.sql('DELETE FROM t WHERE n = 0'); tx.sql('INSERT INTO t {ENDLESS}')",  # noqa: E501
    ],
    ids=["query", "statement", "native stream", "python stream", "transaction"],
)
def test_ctrl_c_cancels_and_rolls_back(program, call):
    # The timer's thread can only run because the call lets go of the GIL.
    program(f"""
        import itertools, os, signal, threading, pyarrow, skep
        signal.signal(signal.SIGINT, signal.default_int_handler)
        db = skep.connect(path)
        table = db.create_table("t", {{"n": range(10_000)}})
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            {call}
        except KeyboardInterrupt:
            assert table.count() == 10_000 and table.insert([{{"n": 1}}]).version == 2
        else:
            raise SystemExit("not interrupted")
    """)


def test_a_program_keeps_its_own_sigint_handler(program):
    program("""
        import os, signal, pyarrow, skep
        caught = []
        signal.signal(signal.SIGINT, lambda *_: caught.append(True))
        def pieces():
            for n in range(3):
                os.kill(os.getpid(), signal.SIGINT)
                yield pyarrow.table({"n": [n]})
        assert skep.connect(path).create_table("t", pieces()).count() == len(caught) == 3
    """)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(program, stock, method):
    program(f"""
        import multiprocessing, skep

        def count_up(_):
            with skep.connect(path) as db:
                for _ in range(5):
                    db.sql("UPDATE stock SET n = n + 1 WHERE id = 1")

        if __name__ == "__main__":
            db = skep.connect(path)
            db.sql("SELECT sum(n) FROM stock").fetchall()
            with multiprocessing.get_context("{method}").Pool(3) as pool:
                pool.map(count_up, range(3))
    """)
    assert stock.scan("n", "id = 1").fetchall() == [(25,)]


def test_what_a_forked_child_inherits_raises_and_leaves_the_parent_alone(program, stock):
    program("""
        import os, sys, threading, skep
        db = skep.connect(path)
        table, result = db.table("stock"), db.sql("SELECT sum(n) FROM stock")
        tx = db.transaction()
        tx.sql("DELETE FROM stock WHERE id = 1")
        done = threading.Event()
        def keep_busy():
            while not done.is_set():
                db.sql("UPDATE stock SET n = 1 WHERE id = 2")
        busy = threading.Thread(target=keep_busy)
        busy.start()
        for _ in range(10):
            if os.fork() == 0:
                for call in [table.count, result.fetchall, tx.commit, db.version, db.transaction]:
                    try:
                        call()
                        sys.exit("the call worked")
                    except skep.InvalidInputError as error:
                        assert "fork" in str(error)
                assert skep.connect(path).sql("SELECT max(id) FROM stock").fetchall() == [(3,)]
                del db, table, result, tx
                sys.exit(0)
            if os.wait()[1]:
                os._exit(1)
        done.set()
        busy.join()
        tx.commit()
    """)
    assert stock.count() == 2


@pytest.mark.parametrize(
    ("ending", "status"),
    [("pass", 0), ("1 / 0", 1), ("os._exit(0)", 0), ("os.kill(os.getpid(), 9)", -signal.SIGKILL)],
)
def test_an_exit_without_closing_loses_nothing(program, path, ending, status):
    source = f"""
        import os, threading, skep
        db = skep.connect(path)
        table = db.create_table("t", {{"n": [1, 2]}})
        half_read = iter(db.sql("SELECT n + 1 FROM t"))
        next(half_read)
        tx = db.transaction()
        tx.sql("DELETE FROM t")
        def keep_reading():
            while not db.closed:
                table.count()
        threading.Thread(target=keep_reading, daemon=True).start()
        {ending}
    """
    program(source, status)
    with skep.connect(path) as db:
        assert db.table("t").fetchall() == [(1,), (2,)]


def test_no_other_library_is_needed(program):
    program("""
        import sys
        sys.modules.update(dict.fromkeys(["pyarrow", "polars", "pandas", "numpy", "duckdb"]))
        import datetime, skep
        rows = [{"day": datetime.date(2020, 1, 1), "tags": ["a"]}]
        table = skep.connect(path).create_table("t", rows)
        assert table.to_dicts() == rows and "2020-01-01" in repr(table.scan())
        try:
            table.to_arrow()
            sys.exit("it worked")
        except ImportError as error:
            assert "pip install pyarrow" in str(error)
    """)


def test_a_stream_is_not_held_in_memory(program):
    program("""
        import pyarrow as pa, skep
        held = []
        def pieces():
            for _ in range(128):
                held.append(pa.total_allocated_bytes())
                yield pa.table({"text": pa.repeat("x" * 65_536, 32)})
        table = skep.connect(path, memory_limit="32MB").create_table("t", pieces())
        assert sum(map(len, table.to_batches())) == 4096
        assert max(held) < 64 << 20, max(held)
    """)


SLOW_LOAD = """
    import time, pyarrow, skep
    def pieces():
        for n in range(4):
            yield pyarrow.table({"n": [n] * 1000})
            time.sleep(0.5)
    skep.connect(path).create_table("t", pieces(), if_exists="replace")
"""


def test_a_long_load_shows_progress_only_on_a_terminal(program):
    assert program(SLOW_LOAD).stderr == ""
    screen, terminal = pty.openpty()
    program(SLOW_LOAD, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.set_blocking(screen, False)
    assert b",000 rows in " in os.read(screen, 1 << 16)
    os.close(screen)
    os.close(terminal)


def test_the_command_is_the_shell(stock, path):
    command = [sys.executable, "-m", "skep", "-w", path, "--format", "csv", "-e"]
    done = subprocess.run([*command, "SELECT max(id) AS top FROM stock"], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"top\n3\n")
    assert subprocess.run([*command, "SELEC"], capture_output=True).returncode == 1
