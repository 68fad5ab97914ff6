"""Apache Hive and Skep's shell, driven alike. `scripts/hive` installs Hive."""

import json
import os
import re
import select
import socket
import subprocess
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

ROOT = Path(__file__).resolve().parents[2]
INSTALLED = ROOT / "target/hive"
PATIENCE_SECONDS = 600
# Tests are short, so starting fast matters more than running fast.
QUICK_JVM = ["-Xmx2g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
OPENED_PACKAGES = (
    "io lang lang.reflect net nio util util.concurrent util.concurrent.atomic util.regex"
)
LOGGING = """
appender.errors.type=Console
appender.errors.name=errors
appender.errors.target=SYSTEM_ERR
rootLogger.level=warn
rootLogger.appenderRef.errors.ref=errors
"""

Row = tuple[Any, ...]


class Refused(Exception):
    """A statement failed."""


def plain(value: Any) -> Any:
    """A JSON value as one that can be hashed, with times spelled one way."""
    if isinstance(value, dict):
        return frozenset((key.lower(), plain(member)) for key, member in value.items())
    if isinstance(value, list):
        return tuple(map(plain, value))
    if isinstance(value, str) and (
        time := re.fullmatch(r"(.{10} ..:..:..)([.\d]*)(Z| UTC)?", value)
    ):
        return time[1] + time[2].rstrip("0").rstrip(".")
    return value


def row_of(members: dict[str, Any]) -> Row:
    return tuple(map(plain, members.values()))


def hive_settings(major: int, home: Path) -> dict[str, str]:
    settings = {
        # Everything is in this process, and every file under `home`.
        "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.warehouse.dir": f"file://{home}/warehouse",
        "hive.metastore.warehouse.external.dir": f"file://{home}/external",
        "hive.exec.scratchdir": f"{home}/scratch",
        "hive.user.install.directory": f"{home}/user",
        "hadoop.tmp.dir": f"{home}/hadoop",
        "mapreduce.jobtracker.staging.root.dir": f"{home}/staging",
        "list.sink.output.formatter": "HiveSession$Values",
        # Transactions.
        "hive.support.concurrency": "true",
        "hive.txn.manager": "org.apache.hadoop.hive.ql.lockmgr.DbTxnManager",
        "hive.exec.dynamic.partition.mode": "nonstrict",
        # Hive 4 otherwise fails a transaction that a busy machine takes a second to open.
        "metastore.txn.opentxn.timeout": f"{PATIENCE_SECONDS}s",
        # Answers come from the files, with all of Hive's pruning.
        "hive.stats.autogather": "false",
        "hive.stats.column.autogather": "false",
        "hive.compactor.gather.stats": "false",
        "hive.compute.query.using.stats": "false",
        "hive.query.results.cache.enabled": "false",
        "hive.optimize.index.filter": "true",
        "hive.tez.bucket.pruning": "true",
        # No waits or buffers that are meant for a cluster.
        "hive.exec.counters.pull.interval": "20",
        "hive.compactor.cleaner.retention.time.seconds": "0s",
        "mapreduce.client.completion.pollinterval": "20",
        "mapreduce.task.io.sort.mb": "8",
    }
    if major == 3:
        return settings | {"hive.execution.engine": "mr", "hive.auto.convert.join": "false"}
    return settings | {
        "hive.execution.engine": "tez",
        "hive.rpc.query.plan": "true",
        "hive.tez.container.size": "512",
        # What HiveServer2 tells the metastore that it can do.
        "hive.metastore.client.capabilities": "EXTREAD,EXTWRITE,HIVEBUCKET2,HIVEFULLACIDREAD,"
        "HIVEFULLACIDWRITE,HIVEMANAGEDINSERTREAD,HIVEMANAGEDINSERTWRITE,HIVESQL",
        "tez.local.mode": "true",
        "tez.local.mode.without.network": "true",
        "tez.am.tez-ui.webservice.enable": "false",
        "tez.runtime.optimize.local.fetch": "true",
        "tez.ignore.lib.uris": "true",
        "tez.staging-dir": f"{home}/tez",
        "tez.dag.recovery.enabled": "false",
        "tez.session.am.dag.submit.timeout.secs": "-1",
        # Two tasks in one JVM would share their operators, and write wrong rows.
        "tez.am.inline.task.execution.max-tasks": "1",
        "tez.task.am.heartbeat.interval-ms.max": "10",
        "tez.runtime.io.sort.mb": "8",
        "tez.runtime.unordered.output.buffer.size-mb": "8",
    }


def java_command(major: int, home: Path) -> list[str]:
    if major == 3:
        java = [f"{os.environ.get('JAVA8_HOME', INSTALLED / 'java8')}/bin/java"]
    else:
        opened = [f"--add-opens=java.base/java.{p}=ALL-UNNAMED" for p in OPENED_PACKAGES.split()]
        java = ["java", *opened, f"-Djdk.net.hosts.file={home}/hosts"]
    jars = (INSTALLED / f"classpath{major}").read_text()
    return [
        *java,
        *["-XX:-UsePerfData", "-Duser.timezone=UTC", f"-Djava.io.tmpdir={home}/tmp"],
        *["-classpath", f"{home}:{INSTALLED}/classes{major}:{jars}"],
    ]


class Hive:
    """Hive 3 or 4 in one JVM, with a new metastore and warehouse in the directory `home`."""

    def __init__(
        self,
        major: int,
        home: Path,
        jvm: Sequence[str] = QUICK_JVM,
        settings: dict[str, str] | None = None,
    ) -> None:
        self.major, self.home, self.database = major, home, "default"
        (home / "tmp").mkdir(parents=True)
        (home / "log4j2.properties").write_text(LOGGING)
        (home / "hosts").write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
        properties = "".join(
            f"<property><name>{name}</name><value>{escape(value)}</value></property>\n"
            for name, value in (hive_settings(major, home) | (settings or {})).items()
        )
        (home / "hive-site.xml").write_text(f"<configuration>\n{properties}</configuration>\n")
        with (home / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*java_command(major, home), *jvm, "HiveSession"],
                cwd=home,
                env={"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            )
        schema = INSTALLED / f"hive-schema-{'3.1.0' if major == 3 else '4.0.0'}.derby.sql"
        for statement in statements(schema.read_text()):
            self.ask("derby", statement)
        self.ask("start")

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def ask(self, *request: str) -> Any:
        """Makes one of the requests that HiveSession.java lists."""
        assert self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        is_ready, _, _ = select.select([self.process.stdout], [], [], PATIENCE_SECONDS)
        line = self.process.stdout.readline() if is_ready else ""
        if not line:
            self.close()
            raise RuntimeError(f"Hive hung or died at {request}; see {self.home}/log")
        reply = json.loads(line, parse_float=Decimal)
        if "error" in reply:
            raise Refused(f"{request}: {reply['error']}")
        return reply["result"]

    def run(self, script: str) -> list[Row]:
        """Runs statements, and gives the rows of the last."""
        rows = []
        for statement in statements(script):
            if setting := re.fullmatch(r"SET ([\w.]+)=(.*)", statement):
                self.ask("set", *setting.groups())
            else:
                rows = self.ask("sql", statement)
        # A statement such as MSCK gives lines of text.
        return [(row,) if isinstance(row, str) else row_of(row) for row in rows]

    def rows(self, query: str) -> Counter[Row]:
        return Counter(self.run(query))

    @contextmanager
    def setting(self, name: str, value: str) -> Iterator[None]:
        previous = self.ask("set", name, value)
        try:
            yield
        finally:
            self.ask("set", name, previous)

    def ddl(self, table: str) -> str:
        return "\n".join(line for (line,) in self.run(f"SHOW CREATE TABLE {table}"))

    def location(self, table: str) -> Path:
        return Path(re.findall(r"LOCATION\s+'file:(.*)'", self.ddl(table))[0])

    def use(self, database: str) -> None:
        self.database = database
        self.run(f"CREATE DATABASE IF NOT EXISTS {database};\nUSE {database}")

    def use_new_database(self) -> None:
        self.use(f"db_{uuid.uuid4().hex}")

    def write_ids(self, table: str) -> str:
        """The table's valid write id list."""
        return str(self.ask("write ids", f"{self.database}.{table}"))

    def compact(self, target: str, kind: str) -> None:
        """Compacts a table, or `table PARTITION (…)`, and leaves the old directories there."""
        self.run(f"ALTER TABLE {target} COMPACT '{kind}'")
        self.ask("work")
        assert self.last_compaction()[5] == "ready for cleaning", self.last_compaction()

    def clean(self) -> None:
        """Removes the directories that compactions have replaced."""
        # The cleaner waits until no transaction can still be opening. Ageing them spares that wait.
        self.ask("derby", f"UPDATE TXNS SET TXN_STARTED = TXN_STARTED - {PATIENCE_SECONDS * 2000}")
        self.ask("clean")
        assert self.last_compaction()[5] == "succeeded", self.last_compaction()

    def last_compaction(self) -> Row:
        return max(self.run("SHOW COMPACTIONS")[1:], key=lambda row: int(row[0]))

    def abort(self, statement: str) -> None:
        """Runs a write to its end, and then rolls it back, which leaves its files."""
        with self.setting("hive.in.test", "true"), self.setting("hive.test.rollbacktxn", "true"):
            self.run(statement)


class Skep:
    """The shell on one warehouse. Each call is a process of its own, which closes it cleanly."""

    def __init__(self, warehouse: Path) -> None:
        self.warehouse = warehouse
        self.program = os.environ.get("SKEP", ROOT / "target/debug/skep")
        # What the last call printed on standard error.
        self.notes = ""

    def run(self, script: str) -> list[Row]:
        """Runs statements, and gives the rows of all."""
        command = [self.program, "-w", self.warehouse, "--format", "jsonl"]
        done = subprocess.run(
            command, input=script, capture_output=True, encoding="utf-8", check=False
        )
        self.notes = done.stderr
        if done.returncode:
            raise Refused(f"{script[:2000]}: {done.stderr}")
        lines = done.stdout.split("\n")[:-1]
        return [row_of(json.loads(line, parse_float=Decimal)) for line in lines]

    def rows(self, query: str) -> Counter[Row]:
        return Counter(self.run(query))


def statements(script: str) -> list[str]:
    """Cuts a script at each `;` that ends a line."""
    script = re.sub(r"(?m)^\s*--.*", "", script)
    return [text.strip() for text in re.split(r"(?m); *$", script) if text.strip()]
