"""Skep's ORC against Apache ORC's C++ library, as pyarrow and pyorc wrap it, in both directions."""

import datetime as dt
import json
import os
import random
import subprocess
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyorc
import pytest
from pyarrow import orc
from pyorc.converters import ORCConverter

ROOT = Path(__file__).parent.parent
CORPUS = os.environ.get("SKEP_CORPUS")
CODECS = ["NONE", "ZLIB", "SNAPPY", "LZ4", "ZSTD"]
ROWS = 25_000

# Formats other than 0.11 and 0.12, which the Java library refuses too.
REFUSED = {"decimal64_v2.orc", "decimal64_v2_cplusplus.orc", "version1999.orc"}

# The C++ library ignores the hybrid calendar, and has other offsets than Java before 1900; pyarrow
# takes no deep nesting, bare root or empty file. The Rust tests hold the values of these files,
# as Java's ORC 2.1.2 reads them.
WITHOUT_ORACLE = {
    "deep_int_array.orc",
    "deep_struct.orc",
    "orc_legacy_mixed_dates.orc",
    "orc_legacy_mixed_timestamps.orc",
    "date_tbl.orc",
    "out_of_range_date.orc",
    "timestamps_0001.orc",
    "TestOrcFile.apache_timestamp.orc",
    "TestOrcFile.testTimestamp.orc",
    "zero.orc",
}


class Skep:
    """Drives the `orc_convert` example."""

    def __init__(self, program, directory):
        self.program = program
        self.directory = directory

    def read(self, path):
        stream = self.directory / "read.arrows"
        subprocess.run([self.program, "to-arrow", path, stream], check=True, capture_output=True)
        return pa.ipc.open_stream(stream.read_bytes()).read_all()

    def write(self, table, *properties):
        stream, path = self.directory / "write.arrows", self.directory / "skep.orc"
        with pa.ipc.new_stream(stream, table.schema) as writer:
            writer.write_table(table, max_chunksize=7_000)
        subprocess.run([self.program, "to-orc", stream, path, *properties], check=True)
        return path


@pytest.fixture(scope="session")
def program():
    if built := os.environ.get("SKEP_ORC_CONVERT"):
        return built
    build = ["cargo", "build", "--workspace", "--example=orc_convert", "--message-format=json"]
    lines = subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return next(path for line in lines if (path := json.loads(line).get("executable")))


@pytest.fixture
def skep(program, tmp_path):
    return Skep(program, tmp_path)


@pytest.fixture(scope="session")
def table():
    """Every type that both sides have, with nulls, in every shape of run."""
    rng = random.Random(1)

    def column(data_type, make):
        return pa.array([None if rng.random() < 0.1 else make(n) for n in range(ROWS)], data_type)

    def word(_):
        return rng.choice(["", "né", "wax", "a rather longer word than all of the others"])

    def signed(bits):
        return lambda _: rng.randrange(-(2 ** (bits - 1)), 2 ** (bits - 1))

    def nanos(_):
        return rng.randrange(-(2**62), 2**62) // (step := 10 ** rng.randrange(10)) * step

    pair = pa.struct([("flag", pa.bool_()), ("words", pa.list_(pa.string()))])
    return pa.table(
        {
            "id": pa.array(range(ROWS), pa.int64()),
            "boolean": column(pa.bool_(), lambda _: rng.random() < 0.5),
            "tinyint": column(pa.int8(), signed(8)),
            "smallint": column(pa.int16(), signed(16)),
            "int": column(pa.int32(), signed(32)),
            "bigint": column(pa.int64(), signed(64)),
            "based": column(pa.int64(), lambda n: rng.randrange(100) - 2 ** (n // 450)),
            "widths": column(pa.int64(), lambda n: signed(1 + n // 400)(n)),
            "falling": column(pa.int32(), lambda n: -(n // 3) * 5),
            "float": column(pa.float32(), lambda _: rng.random()),
            "double": column(pa.float64(), lambda _: rng.random()),
            "money": column(pa.decimal128(15, 2), lambda n: Decimal(signed(40)(n)).scaleb(-2)),
            "huge": column(pa.decimal128(38, 0), lambda n: Decimal(signed(126)(n))),
            "words": column(pa.string(), word),
            "text": column(pa.string(), lambda n: f"{word(n)} {rng.random()}"),
            "binary": column(pa.binary(), lambda n: rng.randbytes(n % 5)),
            "date": column(pa.date32(), lambda _: rng.randrange(-719_162, 2_932_897)),
            "timestamp": column(pa.timestamp("ns"), nanos),
            "list": column(pa.list_(pa.int32()), lambda n: [None, n][: n % 3]),
            "map": column(pa.map_(pa.string(), pa.int64()), lambda n: [(word(n), n)][: n % 2]),
            "struct": column(pair, lambda n: {"flag": n % 3 == 0, "words": [word(n)]}),
            "nothing": pa.nulls(ROWS, pa.string()),
        }
    )


def assert_same(actual, expected):
    assert actual.column_names == expected.column_names
    assert actual.num_rows == expected.num_rows
    for name in actual.column_names:
        ours, theirs = actual[name], expected[name]
        if "union" not in str(ours.type):
            theirs = theirs.cast(ours.type)
        # NaN is unequal to itself, and unions are sparse on one side; their spellings agree.
        assert ours.equals(theirs) or repr(ours.to_pylist()) == repr(theirs.to_pylist()), name


@pytest.mark.parametrize("codec", CODECS)
def test_pyarrow_reads_what_skep_writes(skep, table, codec):
    path = skep.write(table, f"orc.compress={codec}", "orc.stripe.size=2500000")
    assert orc.ORCFile(path).nstripes > 1
    assert_same(orc.read_table(path), table)


@pytest.mark.parametrize("version", ["0.11", "0.12"])
@pytest.mark.parametrize("codec", CODECS)
def test_skep_reads_what_pyarrow_writes(skep, table, tmp_path, codec, version):
    path = tmp_path / "pyarrow.orc"
    compression = "uncompressed" if codec == "NONE" else codec
    orc.write_table(
        table,
        path,
        compression=compression,
        file_version=version,
        dictionary_key_size_threshold=0.5,
    )
    assert_same(skep.read(path), orc.read_table(path))


def test_types_that_orc_lacks_keep_their_values_for_other_readers(skep):
    tags, offsets = pa.array([1, 0], pa.int8()), pa.array([0, 0], pa.int32())
    moment = dt.datetime(2020, 1, 2, 3, 4, 5, 6)
    columns = {
        "u8": (pa.array([255, 0], pa.uint8()), [255, 0]),
        "u32": (pa.array([2**32 - 1, None], pa.uint32()), [2**32 - 1, None]),
        "u64": (pa.array([2**64 - 1, 1], pa.uint64()), [2**64 - 1, 1]),
        "time": (pa.array([5, 6], pa.time64("us")), [5, 6]),
        "duration": (pa.array([-5, 6], pa.duration("ns")), [-5, 6]),
        "zoned": (pa.array([moment, None], pa.timestamp("us", "Asia/Tokyo")), [moment, None]),
        "pair": (pa.array([[1, 2], None], pa.list_(pa.int32(), 2)), [[1, 2], None]),
        "code": (pa.array([b"ab", None], pa.binary(2)), [b"ab", None]),
        "union": (
            pa.UnionArray.from_dense(tags, offsets, [pa.array([7]), pa.array(["x"])]),
            ["x", 7],
        ),
    }
    path = skep.write(pa.table({name: array for name, (array, _) in columns.items()}))
    assert orc.read_table(path).to_pydict() == {name: seen for name, (_, seen) in columns.items()}


@pytest.mark.parametrize("codec", ["NONE", "ZSTD"])
def test_the_cpp_library_seeks_by_skeps_row_index(skep, table, codec):
    # pyorc spells times and maps differently, and cannot seek in any file's all-NULL text column.
    table = table.drop_columns(["timestamp", "date", "map", "nothing"])
    path = skep.write(table, f"orc.compress={codec}", "orc.row.index.stride=1001")
    with path.open("rb") as file:
        reader = pyorc.Reader(file, struct_repr=pyorc.StructRepr.DICT)
        for row in [24_999, 1001, 12_345, 0, 3003]:
            reader.seek(row)
            assert next(reader) == table.slice(row, 1).to_pylist()[0]


def test_the_cpp_library_prunes_by_skeps_statistics_and_filters(skep, table):
    table = table.select(["id", "bigint", "text"])
    path = skep.write(table, "orc.row.index.stride=1000", "orc.bloom.filter.columns=bigint,text")
    wanted = next(row for row in table.slice(12_345).to_pylist() if None not in row.values())
    kinds = {
        "id": pyorc.TypeKind.LONG,
        "bigint": pyorc.TypeKind.LONG,
        "text": pyorc.TypeKind.STRING,
    }
    for name, kind in kinds.items():
        with path.open("rb") as file:
            predicate = pyorc.PredicateColumn(kind, name) == wanted[name]
            rows = list(pyorc.Reader(file, predicate=predicate))
        assert tuple(wanted.values()) in rows
        assert len(rows) <= 3000


class Micros(ORCConverter):
    @staticmethod
    def from_orc(seconds, nanoseconds, _):
        return seconds * 10**6 + nanoseconds // 1000


def corpus_files():
    if not CORPUS:
        return [pytest.param(None, marks=pytest.mark.skip(reason="SKEP_CORPUS is not set"))]
    entries = json.loads((Path(CORPUS) / "manifest.json").read_text())["orc_files"]
    entries = [entry for entry in entries if Path(entry["path"]).name not in WITHOUT_ORACLE]
    return [pytest.param(entry, id=entry["path"]) for entry in entries]


@pytest.mark.parametrize("entry", corpus_files())
def test_corpus_files_have_the_values_that_the_cpp_library_gives(skep, entry):
    path = Path(CORPUS) / entry["path"]
    if path.name in REFUSED:
        with pytest.raises(subprocess.CalledProcessError) as refusal:
            skep.read(path)
        assert b"not a stable one" in refusal.value.stderr
    elif path.name == "alltypesorc":
        # It has times just after 1970 in UTC that are just before it in the writer's zone. The C++
        # library reads those a second early, against the file's own statistics.
        times = ["ctimestamp1", "ctimestamp2"]
        assert_same(skep.read(path).drop_columns(times), orc.read_table(path).drop_columns(times))
    elif entry["pyarrow_reads"]:
        assert_same(skep.read(path), orc.read_table(path))
    else:
        # Their timestamps are beyond pyarrow's nanoseconds.
        columns = [column.cast(pa.int64()).to_pylist() for column in skep.read(path).columns]
        with path.open("rb") as file:
            rows = list(pyorc.Reader(file, converters={pyorc.TypeKind.TIMESTAMP: Micros}))
        assert list(zip(*columns, strict=True)) == rows
