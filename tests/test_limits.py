"""Bombs, huge claims and absurd nesting each end in an answer or a clear error, within 1 GB.

Each case is a process under that cap. With `pytest -s`, it prints the seconds that it took.
"""

import gzip
import os
import resource
import struct
import subprocess
import sys
import time
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from test_against_duckdb import tool

DEPTH = 10_000
MB = 1 << 20


def capped(command, directory, name, script=""):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    started = time.perf_counter()
    done = subprocess.run(
        command, input=script, cwd=directory, preexec_fn=cap, capture_output=True, text=True
    )
    print(f" {name}: {time.perf_counter() - started:.2f} s")
    return done


@pytest.fixture
def shell(tmp_path, request):
    """Gives what the shell prints for a script: its rows, or its error."""

    def run(script):
        command = [tool(os.environ.get("SKEP", "skep")), "--threads=2", "--format=csv", "--silent"]
        done = capped(command, tmp_path, request.node.name, script)
        assert done.returncode in (0, 1) and "panicked" not in done.stderr, done.stderr[:2000]
        return done.stderr[:1000] if done.returncode else done.stdout.split("\n", 1)[-1].strip()

    return run


@pytest.fixture
def read(shell, tmp_path):
    def run(kind, content, query="SELECT * FROM {} LIMIT 1"):
        (tmp_path / "file").write_bytes(content)
        return shell(query.format(f"read_{kind}('file')"))

    return run


def varint(number):
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 0x7F else bytes([number])


# SQL


def around(before, core, after):
    return before * DEPTH + core + after * DEPTH


STATEMENTS = {
    "parentheses": f"SELECT {around('(', 'a', ')')} FROM t",
    "calls": f"SELECT {around('abs(', 'a', ')')} FROM t",
    "casts": f"SELECT {around('CAST(', 'a', ' AS INT)')} FROM t",
    "short casts": f"SELECT {around('', 'a', '::INT')} FROM t",
    "cases": f"SELECT {around('CASE WHEN a = 0 THEN 0 ELSE ', 'a', ' END')} FROM t",
    "signs": f"SELECT {around('- ', 'a', '')} FROM t",
    "negations": f"SELECT * FROM t WHERE {around('NOT ', 'a = 1', '')}",
    "sums": f"SELECT {around('', 'a', ' + a')} FROM t",
    "concatenations": f"SELECT {around('', 'a', ' || a')} FROM t",
    "comparisons": f"SELECT {around('', 'true', ' = true')} FROM t",
    "disjunctions": f"DELETE FROM t WHERE {around('', 'a = 1', ' OR a = 2')}",
    "conjunctions": f"UPDATE t SET a = 2 WHERE {around('', 'a = 1', ' AND a < 2')}",
    "subscripts": f"SELECT {around('', 'array(a)', '[0]')} FROM t",
    "fields": f"SELECT {around('', 'a', '.x')} FROM t",
    "arrays": f"SELECT {around('[', 'a', ']')} FROM t",
    "intervals": f"SELECT {around('INTERVAL ', '1', ' DAY')}",
    "subqueries": f"SELECT a FROM {around('(SELECT a FROM ', 't', ') s')}",
    "scalar subqueries": f"SELECT {around('(SELECT ', '1', ')')}",
    "bracketed tables": f"SELECT a FROM {around('(', 't', ')')}",
    "bracketed queries": around("(", "SELECT 1", ")"),
    "unions": around("", "SELECT 1", " UNION ALL SELECT 1"),
    "joins": "SELECT 1 FROM t" + "".join(f" JOIN t t{n} USING (a)" for n in range(DEPTH)),
    "listed tables": "SELECT 1 FROM t" + "".join(f", t t{n}" for n in range(DEPTH)),
    "nested withs": around("WITH w AS (", "SELECT 1", ") SELECT * FROM w"),
    "chained withs": "WITH w0 AS (SELECT a FROM t)"
    + "".join(f", w{n + 1} AS (SELECT a FROM w{n})" for n in range(DEPTH))
    + f" SELECT * FROM w{DEPTH}",
    "doubling withs": "WITH w0 AS (SELECT a FROM t)"
    + "".join(f", w{n + 1} AS (SELECT * FROM w{n} UNION ALL SELECT * FROM w{n})" for n in range(60))
    + " SELECT * FROM w60",
    "explains": around("EXPLAIN ", "SELECT 1", ""),
    "array types": f"CREATE TABLE u (a {around('ARRAY<', 'INT', '>')})",
    "struct types": f"CREATE TABLE u (a {around('STRUCT<x:', 'INT', '>')})",
    "cast types": f"SELECT CAST(NULL AS {around('MAP<INT,', 'INT', '>')})",
    "suffixed types": f"SELECT CAST(NULL AS {around('', 'INT', '[]')})",
    "defaults": f"CREATE TABLE u (a INT DEFAULT {around('(', '1', ')')})",
}
TABLE = "CREATE TABLE t AS SELECT 1 AS a;"


@pytest.mark.parametrize("name", STATEMENTS)
def test_deep_and_long_statements_are_refused(shell, name):
    assert shell(TABLE + STATEMENTS[name]).startswith("error: ")


@pytest.mark.parametrize("name", ["list", "values", "branches"])
def test_long_lists_are_answered(shell, name):
    numbers = range(DEPTH)
    query = {
        "list": f"SELECT a FROM t WHERE a IN ({', '.join(map(str, numbers))})",
        "values": f"SELECT min(x) FROM (VALUES {', '.join(f'({n + 1})' for n in numbers)}) v (x)",
        "branches": f"SELECT CASE a {' '.join(f'WHEN {n} THEN {n}' for n in numbers)} END FROM t",
    }
    assert shell(TABLE + query[name]) == "1"


# Text


def packed(codec, head, piece, count, tail=b""):
    """Both codecs allow a file to be made of parts."""
    pack = (
        gzip.compress if codec == "gzip" else lambda part: pa.compress(part, "zstd", asbytes=True)
    )
    return pack(head) + pack(piece * (MB // len(piece))) * count + pack(tail)


@pytest.mark.parametrize(
    ("codec", "kind", "head", "piece"),
    [
        ("gzip", "csv", b'a,b\n"', b"x\n"),
        ("zstd", "csv", b"", b","),
        ("zstd", "json", b'{"a":', b"["),
    ],
)
def test_a_record_of_gigabytes_is_refused(read, codec, kind, head, piece):
    refusal = read(kind, packed(codec, head, piece, 4096))
    assert "longer than 64 MB" in refusal or "columns" in refusal


@pytest.mark.parametrize(("before", "after"), [("[", "]"), ('{"a":', "}")])
def test_deep_json_is_refused(read, shell, before, after):
    deep = around(before, "1", after)
    assert "nested too deeply" in read("json", f'{{"a":{deep}}}'.encode())
    assert "error" not in shell(f"SELECT length(get_json_object('{deep}', '$'))")


def test_json_whose_every_item_gets_thousands_of_fields(read):
    inner = ",".join(f'"f{n}":1' for n in range(200))
    wide = ",".join(f'"g{n}":{{{inner}}}' for n in range(200))
    row = f'{{"a":[{{{wide}}}{",{}" * 100_000}]}}'
    assert "limit" in read("json", row.encode())
    rows = f'{{"a":{{{wide}}}}}' + "{}" * 250
    assert read("json", rows.encode(), "SELECT count(*), count(a) FROM {}") == "251,1"


# ORC


def field(tag, value):
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    return varint(tag << 3 | 2) + varint(len(value)) + value


def message(**fields):
    return b"".join(field(int(tag[1:]), value) for tag, value in fields.items())


def lzo(size):
    """A zero, and then a match that repeats it."""
    zeros, rest = divmod(size - 1 - 34, 255)
    return b"\x12\0\x20" + bytes(zeros) + bytes([rest + 1]) + b"\0\0\x11\0\0"


ORC_CODECS = ["none", "zlib", "snappy", "lzo", "lz4", "zstd"]
LONG, DOUBLE, STRING, LIST, STRUCT = 4, 6, 7, 10, 12
DATA, LENGTH, DICTIONARY = 1, 2, 3


def chunk(codec, content):
    if codec == "zlib":
        body = zlib.compress(content)[2:-4]
    elif codec == "lzo":
        body = lzo(len(content))
    else:
        body = pa.compress(content, {"lz4": "lz4_raw"}.get(codec, codec), asbytes=True)
    return struct.pack("<I", 2 * len(body))[:3] + body


def plain(content):
    pieces = (content[at : at + MB] for at in range(0, len(content), MB))
    return b"".join(struct.pack("<I", 2 * len(piece) + 1)[:3] + piece for piece in pieces)


def orc_of(codec, body, footer):
    postscript = message(f1=len(footer), f2=ORC_CODECS.index(codec), f3=8 * MB)
    return b"ORC" + body + footer + postscript + bytes([len(postscript)])


def orc(codec, types, streams, rows, encoding=b""):
    """One stripe. A type is its kind and children, and a stream its column, kind and chunks."""
    data = b"".join(stored for *_, stored in streams)
    listed = (field(1, message(f1=kind, f2=id, f3=len(stored))) for id, kind, stored in streams)
    ending = plain(b"".join(listed) + field(2, encoding) * len(types))
    footer = field(3, message(f1=3, f3=len(data), f4=len(ending), f5=rows))
    for kind, children in types:
        names = (field(3, b"c%d" % child) for child in children if kind == STRUCT)
        footer += field(4, field(1, kind) + b"".join([*(field(2, c) for c in children), *names]))
    return orc_of(codec, data + ending, plain(footer))


def lengths(length, count=1):
    return plain(bytes([256 - count]) + varint(length) * count)


@pytest.mark.parametrize("codec", ORC_CODECS[1:])
def test_orc_bombs_are_refused(read, codec):
    zeros = chunk(codec, bytes(8 * MB))
    assert "over the limit" in read("orc", orc_of(codec, b"", zeros * 20))
    oversized = [(0, DATA, chunk(codec, bytes(128 * MB)))]
    assert "chunk is damaged" in read("orc", orc(codec, [(DOUBLE, [])], oversized, 9))
    value = [(0, LENGTH, lengths(2**31 - 1)), (0, DATA, zeros * 8)]
    assert "more than can be held" in read("orc", orc(codec, [(STRING, [])], value, 1))


@pytest.mark.parametrize("is_nested", [False, True])
def test_orc_with_a_bomb_in_each_of_many_columns(read, is_nested):
    above, count = [(STRUCT, [1])] if is_nested else [], 150
    leaves, zeros = range(len(above) + 1, len(above) + 1 + count), chunk("zstd", bytes(8 * MB))
    types = [*above, (STRUCT, leaves), *[(DOUBLE, [])] * count]
    result = read("orc", orc("zstd", types, [(leaf, DATA, zeros) for leaf in leaves], MB))
    assert "over the limit" in result if is_nested else result == ",".join(["0.0"] * count)


def test_orc_with_many_large_dictionaries_is_refused(read):
    leaves, zeros = range(1, 21), chunk("zstd", bytes(8 * MB))
    parts = [(LENGTH, lengths(96 * MB)), (DICTIONARY, zeros * 12), (DATA, lengths(0))]
    streams = [(leaf, *part) for leaf in leaves for part in parts]
    types = [(STRUCT, leaves), *[(STRING, [])] * len(leaves)]
    file = orc("zstd", types, streams, 1, message(f1=1, f2=1))
    assert "more than can be held" in read("orc", file)


def test_orc_with_a_long_list_of_wide_structs_is_refused(read):
    leaves, runs = range(2, 202), chunk("zstd", b"\x7f\0\0" * 130_000)
    streams = [(0, LENGTH, lengths(10_000_000)), *((leaf, DATA, runs) for leaf in leaves)]
    types = [(LIST, [1]), (STRUCT, leaves), *[(LONG, [])] * len(leaves)]
    assert "more than can be held" in read("orc", orc("zstd", types, streams, 1))


def test_orc_with_huge_claims_is_refused(read):
    names = chunk("zstd", field(3, b"") * (4 * MB))
    header = plain(varint(4 << 3 | 2) + varint(120 * MB))
    assert "over the limit" in read("orc", orc_of("zstd", b"", header + names * 15))
    assert "damaged" in read("orc", b"ORC" + field(1, 1 << 60) + b"\x0a")
    assert "damaged" in read("orc", orc("zstd", [(LONG, [])], [], 1 << 32))

    stripes = (message(f1=3 + 1024 * n, f2=1024, f5=1 << 20) for n in range(1000))
    footer = b"".join(field(3, stripe) for stripe in stripes) + message(f4=field(1, LONG), f8=1)
    assert "damaged" in read("orc", orc_of("none", bytes(1024 * 1000), footer))


def test_deep_orc_is_refused(read):
    types = [*((LIST, [level + 1]) for level in range(DEPTH)), (LONG, [])]
    assert "levels deep" in read("orc", orc("zstd", types, [], 0))


# Parquet


def thrift(*fields):
    """A struct whose ids count from 1, of numbers, text, structs (tuples) and lists."""

    def typed(value):
        if isinstance(value, int):
            return 5, varint(2 * value)
        if isinstance(value, str):
            return 8, varint(len(value)) + value.encode()
        if isinstance(value, tuple):
            return 12, thrift(*value)
        items = [typed(item) for item in value]
        kind = items[0][0] if items else 12
        return 9, bytes([0xF0 | kind]) + varint(len(items)) + b"".join(body for _, body in items)

    given = [(id, *typed(value)) for id, value in enumerate(fields, 1) if value is not None]
    return b"".join(bytes([kind]) + varint(2 * id) + body for id, kind, body in given) + b"\0"


PARQUET_CODECS = {"none": 0, "snappy": 1, "gzip": 2, "brotli": 4, "lz4": 5, "zstd": 6, "lz4_raw": 7}
INT64, BYTES, FIXED = 2, 6, 7
REQUIRED, OPTIONAL, REPEATED = 0, 1, 2


def parquet_of(body, schema, rows=0, groups=()):
    footer = thrift(1, [(None, None, None, "root", 1), *schema], rows, list(groups))
    return b"PAR1" + body + footer + struct.pack("<I", len(footer)) + b"PAR1"


def parquet(codec, column, pages, rows):
    kind, size = column[0], len(pages)
    chunk = (None, 4, (kind, [0], ["a"], PARQUET_CODECS[codec], rows, size, size, None, 4))
    return parquet_of(pages, [(*column, "a")], rows, [([chunk], size, rows)])


def page(body, count, size=None, encoding=0):
    return thrift(0, size or len(body), len(body), None, (count, encoding, 3, 3)) + body


def runs(*pairs):
    levels = b"".join(varint(2 * count) + bytes([level]) for level, count in pairs)
    return struct.pack("<I", len(levels)) + levels


@pytest.mark.parametrize("codec", list(PARQUET_CODECS)[1:])
def test_parquet_bombs_are_refused(read, codec):
    column, zeros = (INT64, None, REQUIRED), pa.compress(bytes(MB), codec, asbytes=True)
    claim = page(zeros, 9, size=2**31 - 1)
    assert "over the limit" in read("parquet", parquet(codec, column, claim, 9))

    sink = pa.BufferOutputStream()
    if codec in ("gzip", "zstd"):
        sink.write(zeros * 2048)
    elif codec in ("brotli", "lz4"):
        with pa.CompressedOutputStream(sink, codec) as out:
            for _ in range(1100):
                out.write(bytes(MB))
    else:
        sink.write(pa.compress(bytes(128 * MB), codec))
    lie = page(sink.getvalue().to_pybytes(), 9, size=72)
    assert "damaged" in read("parquet", parquet(codec, column, lie, 9))


def test_parquet_with_huge_claims_is_refused(read):
    endless = page(runs((0, 1), (1, 2**30)) + runs((0, 2**30 + 1)), 2**30 + 1)
    assert "a row" in read("parquet", parquet("none", (INT64, None, REPEATED), endless, 1))
    nulls = page(runs((0, 5000)), 5000)
    assert "error" in read("parquet", parquet("none", (FIXED, 2**30, OPTIONAL), nulls, 5000))
    entries = thrift(2, 8, 8, None, None, None, (2**31 - 1, 0)) + bytes(8) + page(bytes(9), 9)
    assert "its pages" in read("parquet", parquet("none", (INT64, None, REQUIRED), entries, 9))
    assert "damaged" in read("parquet", b"PAR1" + bytes(99) + b"\xff\xff\xff\x7fPAR1")
    paths = [(None, None, REQUIRED, "x" * MB, 5000), *[(INT64, None, REQUIRED, "a")] * 5000]
    assert "its footer" in read("parquet", parquet_of(b"", paths))


def test_parquet_that_repeats_a_long_value_is_read_a_few_rows_at_a_time(read, tmp_path):
    values = pa.DictionaryArray.from_arrays(pa.array([0] * 8000), ["x" * MB])
    pq.write_table(pa.table({"a": values}), tmp_path / "made", store_schema=False)
    content = (tmp_path / "made").read_bytes()
    assert read("parquet", content, "SELECT length(a) FROM {} LIMIT 1") == str(MB)


@pytest.mark.parametrize(("depth", "result"), [(DEPTH, "levels deep"), (100, "0")])
def test_deep_parquet(read, depth, result):
    schema = [*[(None, None, OPTIONAL, "a", 1)] * depth, (INT64, None, OPTIONAL, "a")]
    assert result in read("parquet", parquet_of(b"", schema), "SELECT count(a) FROM {}")


# Python

PRELUDE = f"""
import functools, os, time, skep
def deep(wrap, core): return functools.reduce(lambda inner, _: wrap(inner), range({DEPTH}), core)
class Stream:
    def __init__(self, reader): self.__arrow_c_stream__ = reader.__arrow_c_stream__
def endless(): items = []; items.append(items); return items
db = skep.connect("warehouse", threads=2)
t = db.create_table("t", [{{"a": 1}}])
"""
ARROW = "import pyarrow as pa; schema = pa.schema([('a', deep(pa.list_, pa.int8()))])"
CALLS = {
    "lists": ("", "t.insert([{'a': deep(lambda v: [v], 1)}])"),
    "dicts": ("", "db.create_table('u', [deep(lambda v: {'a': v}, 1)])"),
    "maps": ("", "db.create_table('u', {'a': [deep(lambda v: {1: v}, 1)]})"),
    "a list within itself": ("", "db.create_table('u', [{'a': endless()}])"),
    "parameters": ("", "db.sql('SELECT ?', [deep(lambda v: (v,), 1)])"),
    "filters": ("", "t.scan(where=deep('({})'.format, 'a = 1'))"),
    "assignments": ("", f"t.update({{'a': 'a' + ' + 1' * {DEPTH}}})"),
    "conditions": ("", f"t.delete('NOT ' * {DEPTH} + 'true')"),
    "a schema": (ARROW, "db.create_table('u', schema)"),
    "a stream": (ARROW, "t.insert(Stream(pa.RecordBatchReader.from_batches(schema, [])))"),
}


@pytest.mark.parametrize("name", CALLS)
def test_deep_python_values_are_refused(tmp_path, name):
    setup, call = CALLS[name]
    refuse = f"try: {call}\nexcept skep.InvalidInputError as error: print(str(error)[-200:])"
    program = f"{PRELUDE}{setup}\n{refuse}\nprint(t.scan().fetchall(), flush=True); os._exit(0)"
    done = capped([sys.executable, "-"], tmp_path, name, program)
    assert done.returncode == 0, done.stderr
    assert "deep" in done.stdout and done.stdout.endswith("[(1,)]\n"), done.stdout
