"""The examples run, and the stubs tell the truth."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import pytest

import skep

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["docs/python.md", "python/README.md"])
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```pycon\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
    examples = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, page, page, 0)
    outcome = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert outcome.attempted > 0 == outcome.failed


def test_the_example_of_the_package():
    assert doctest.testmod(skep) == (0, 2)


def test_the_change_stream_example(path):
    command = [sys.executable, CHECKOUT / "examples/change_stream.py", path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert "The table matches the source" in done.stdout


def test_the_stubs_match_the_native_module(tmp_path):
    config = CHECKOUT / "python/pyproject.toml"
    command = [sys.executable, "-m", "mypy.stubtest", "skep._native", "--mypy-config-file", config]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
