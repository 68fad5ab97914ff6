"""Seeded random statements that mean the same in Hive and in Skep.

They avoid what docs/sql.md lists as different: nothing overflows, divides by zero or is cut.
"""

import random
from collections.abc import Callable

TYPES = {"k": "INT", "n": "BIGINT", "s": "STRING", "m": "DECIMAL(9,2)", "d": "DATE", "f": "DOUBLE"}
WORDS = ["", "a", "ab", "Bee", "hive", "wax cell", "né", "%"]
PARTITIONS = ["'x'", "'y'", "'z z'"]
KEYS = 40


class Workload:
    """Statements on a table `t`, whose last column `p` may be its partition column."""

    def __init__(self, seed: int, is_partitioned: bool) -> None:
        self.random = random.Random(seed)
        self.is_partitioned, self.is_bucketed = is_partitioned, seed % 2 == 1
        self.types = dict(TYPES)

    def one_of(self, *makers: Callable[[], str]) -> str:
        return self.random.choice(makers)()

    def create(self) -> str:
        """CREATE TABLE, up to its format."""
        columns = ", ".join(f"{name} {kind}" for name, kind in self.types.items())
        key = ") PARTITIONED BY (p STRING" if self.is_partitioned else ", p STRING"
        buckets = " CLUSTERED BY (k) INTO 3 BUCKETS" if self.is_bucketed else ""
        return f"CREATE TABLE t ({columns}{key}){buckets}"

    def constant(self, kind: str) -> str:
        number = self.random.randrange
        return {
            "INT": lambda: str(number(KEYS)),
            "BIGINT": lambda: f"{number(-5, 6) * 10 ** number(11)}L",
            "STRING": lambda: f"'{self.random.choice(WORDS)}'",
            "DECIMAL(9,2)": lambda: f"{number(-5000, 5000) / 100:.2f}",
            "DATE": lambda: f"DATE '{number(1965, 1975)}-0{number(1, 10)}-2{number(9)}'",
            "DOUBLE": lambda: f"{number(-400, 400) / 8}D",
        }[kind]()

    def cell(self, kind: str) -> str:
        return f"CAST({'NULL' if self.random.random() < 0.15 else self.constant(kind)} AS {kind})"

    def expression(self, kind: str) -> str:
        """A value of this type, from a row of `t`."""
        constant = self.constant(kind)
        computed = {
            "INT": ["length(t.s)", "pmod(t.k * 7, 11)", "year(t.d)", "t.k DIV 3"],
            "BIGINT": [
                f"t.n % 1000003 + {constant}",
                "abs(t.n)",
                "t.k * t.k",
                "datediff(t.d, DATE '1970-01-01')",
            ],
            "STRING": [
                f"substr(concat({constant}, t.s), 1, 9)",
                "upper(t.s)",
                "CAST(t.k AS STRING)",
                "CAST(t.d AS STRING)",
            ],
            "DECIMAL(9,2)": [f"t.m + {constant}", "-t.m", "round(t.m * 0.35, 2)", "t.k"],
            "DATE": ["date_add(t.d, t.k)", "date_sub(t.d, 400)", "last_day(t.d)"],
            "DOUBLE": [f"t.f + {constant}", "t.k / 4", "floor(t.f)"],
        }[kind]
        value = f"CAST({self.random.choice(computed)} AS {kind})"
        return self.one_of(
            lambda: value,
            lambda: f"coalesce({value}, CAST({constant} AS {kind}))",
            lambda: f"CASE WHEN {self.comparison()} THEN {value} ELSE {self.cell(kind)} END",
        )

    def comparison(self) -> str:
        name, kind = self.random.choice(list(self.types.items()))
        a, b, c = (self.constant(kind) for _ in range(3))
        sign = self.random.choice(["=", "<>", "<", "<=", ">", ">=", "<=>"])
        return self.random.choice(
            [
                f"t.{name} {sign} {a}",
                f"t.{name} {sign} {b}",
                f"t.{name} BETWEEN {a} AND {b}",
                f"t.{name} {self.random.choice(['IN', 'NOT IN'])} ({a}, {b}, {c})",
                f"t.{name} IS {self.random.choice(['NULL', 'NOT NULL'])}",
                f"t.s LIKE '{self.random.choice(['a%', '%e%', '_e_'])}'",
                f"t.k % 3 = {self.random.randrange(3)}",
                f"t.p = {self.random.choice(PARTITIONS)}",
            ]
        )

    def condition(self, depth: int = 2) -> str:
        if depth == 0 or self.random.random() < 0.3:
            return self.comparison()
        left, right = self.condition(depth - 1), self.condition(depth - 1)
        return self.random.choice(
            [f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"]
        )

    def row(self, cell: Callable[[str], str], partition: str | None) -> str:
        """A value for each column. One that was added comes after `p`, unless that is the key."""
        cells = [cell(kind) for kind in self.types.values()]
        if partition:
            cells.insert(len(cells) if self.is_partitioned else len(TYPES), partition)
        return ", ".join(cells)

    def assignments(self) -> str:
        # Hive cannot update a bucket column.
        names = self.random.sample(list(self.types)[1:], 2)
        return ", ".join(f"{name} = {self.expression(self.types[name])}" for name in names)

    def insert(self) -> str:
        count = self.random.randrange(5, 25)
        rows = (self.row(self.cell, self.random.choice(PARTITIONS)) for _ in range(count))
        return f"INSERT INTO t VALUES ({'), ('.join(rows)})"

    def copy(self) -> str:
        row = self.row(self.expression, "t.p")
        return f"INSERT INTO t SELECT {row} FROM t WHERE {self.condition()}"

    def update(self) -> str:
        return f"UPDATE t SET {self.assignments()} WHERE {self.condition()}"

    def delete(self) -> str:
        return f"DELETE FROM t WHERE {self.condition()} AND t.k % 2 = {self.random.randrange(2)}"

    def merge(self) -> str:
        keys = ", ".join(map(str, self.random.sample(range(KEYS), 12)))
        new = self.row(self.cell, self.random.choice(PARTITIONS)).split(", ", 1)[1]
        return (
            f"MERGE INTO t USING (SELECT explode(array({keys})) AS wanted) u ON t.k = u.wanted "
            f"WHEN MATCHED AND u.wanted % 3 = 0 THEN DELETE "
            f"WHEN MATCHED THEN UPDATE SET {self.assignments()} "
            f"WHEN NOT MATCHED THEN INSERT VALUES (u.wanted, {new})"
        )

    def overwrite(self) -> str:
        row = self.row(self.expression, None if self.is_partitioned else "t.p")
        return f"INSERT OVERWRITE TABLE {self.unit()} SELECT {row} FROM t WHERE t.k % 4 <> 1"

    def add_column(self) -> str:
        name, kind = f"added{len(self.types)}", self.random.choice(list(TYPES.values()))
        self.types[name] = kind
        return f"ALTER TABLE t ADD COLUMNS ({name} {kind}){' CASCADE' * self.is_partitioned}"

    def unit(self) -> str:
        """What can be overwritten or compacted at once."""
        return "t PARTITION (p='x')" if self.is_partitioned else "t"

    def change(self) -> str:
        makers = [self.insert, self.copy, self.update, self.delete, self.merge]
        makers += [self.overwrite, self.add_column]
        return self.random.choices(makers, [3, 2, 4, 3, 3, 1, 1])[0]()

    def query(self) -> str:
        kinds = self.random.sample(list(TYPES.values()), 3)
        return self.one_of(
            lambda: (
                f"SELECT {', '.join(map(self.expression, kinds))} FROM t WHERE {self.condition()}"
            ),
            lambda: (
                "SELECT t.p, count(*), count(DISTINCT t.s), sum(t.n), sum(t.m), min(t.d), "
                f"max(t.f) FROM t WHERE {self.condition()} GROUP BY t.p"
            ),
        )
