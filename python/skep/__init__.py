"""Skep: embedded ACID tables with primary keys, upserts and SQL, stored as ORC.

>>> import skep
>>> with skep.connect(":memory:") as db:
...     prices = db.create_table("prices", [{"symbol": "CA", "close": 1.5}], primary_key="symbol")
...     prices.upsert([{"symbol": "CA", "close": 2.0}]).updated
...     db.sql("SELECT close FROM prices WHERE symbol = ?", ["CA"]).fetchall()
1
[(2.0,)]
"""

from ._connection import Connection, Transaction, connect
from ._errors import (
    AbortedError,
    AlreadyExistsError,
    BusyError,
    ConflictError,
    ConstraintError,
    CorruptionError,
    Error,
    HistoryExpiredError,
    InputWarning,
    InvalidInputError,
    NotFoundError,
    OutcomeUnknownError,
    StorageError,
    UnsupportedError,
)
from ._merge import Merge
from ._native import __version__, quote_name
from ._result import Result, WriteResult
from ._table import Table

__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "BusyError",
    "ConflictError",
    "Connection",
    "ConstraintError",
    "CorruptionError",
    "Error",
    "HistoryExpiredError",
    "InputWarning",
    "InvalidInputError",
    "Merge",
    "NotFoundError",
    "OutcomeUnknownError",
    "Result",
    "StorageError",
    "Table",
    "Transaction",
    "UnsupportedError",
    "WriteResult",
    "__version__",
    "connect",
    "quote_name",
]

# Tracebacks and help() name the classes as users import them.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
