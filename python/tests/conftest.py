import subprocess
import sys
import textwrap

import pytest

import skep


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "warehouse")


@pytest.fixture
def db(path):
    with skep.connect(path) as connection:
        yield connection


@pytest.fixture
def stock(db):
    """A keyed table with the rows (1, 'a', 10), (2, 'b', 20) and (3, 'c', NULL)."""
    db.sql("CREATE TABLE stock (id BIGINT PRIMARY KEY, name STRING DEFAULT 'new', n INT)")
    db.sql("INSERT INTO stock VALUES (1, 'a', 10), (2, 'b', 20), (3, 'c', NULL)")
    return db.table("stock")


@pytest.fixture
def program(path, tmp_path):
    """Runs Python source in a process of its own, where `path` is the warehouse."""

    def run(source, status=0, **options):
        script = tmp_path / "program.py"
        script.write_text(f"path = {path!r}\n{textwrap.dedent(source)}")
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        done = subprocess.run([sys.executable, script], text=True, timeout=120, **options)
        assert done.returncode == status, done.stderr
        return done

    return run
