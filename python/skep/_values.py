"""The Python values that the native module does not read or make by itself."""

from __future__ import annotations

import datetime as dt
import enum
import sys
import uuid
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from importlib.util import find_spec
from typing import Any
from zoneinfo import ZoneInfo

from ._errors import InvalidInputError

EPOCH = dt.datetime(1970, 1, 1)
_EPOCH_UTC = EPOCH.replace(tzinfo=dt.timezone.utc)
MICROSECOND = dt.timedelta(microseconds=1)
_MAX_DIGITS = 38


def describe(value: Any) -> tuple[str, object]:
    """The kind of a value and its number, a plainer value, or the reason to refuse it."""
    pandas, numpy = sys.modules.get("pandas"), sys.modules.get("numpy")
    if pandas and (value is pandas.NaT or value is pandas.NA):
        return "plain", None
    if isinstance(value, dt.datetime):
        return _describe_datetime(value)
    if isinstance(value, dt.date):
        return "date", value.toordinal() - EPOCH.toordinal()
    if isinstance(value, Decimal):
        return _describe_decimal(value)
    if isinstance(value, dt.timedelta):
        whole = dt.timedelta(value.days, value.seconds, value.microseconds)
        return "duration", whole // MICROSECOND * 1000 + getattr(value, "nanoseconds", 0)
    if isinstance(value, dt.time):
        if value.tzinfo:
            return "refused", f"the time {value} has a zone, which a time of day cannot keep"
        return "time", (dt.datetime.combine(EPOCH, value) - EPOCH) // MICROSECOND * 1000
    if isinstance(value, bytearray | memoryview):
        return "plain", bytes(value)
    if isinstance(value, uuid.UUID):
        return "plain", str(value)
    if isinstance(value, enum.Enum):
        return "plain", value.value
    if isinstance(value, Mapping):
        return "plain", dict(value)
    if numpy and isinstance(value, numpy.ndarray):
        return "plain", list(value) if value.ndim else value[()]
    if numpy and isinstance(value, numpy.generic):
        if value.dtype.kind in "mM" and numpy.datetime_data(value.dtype)[0] == "ns":
            kind = "timestamp" if value.dtype.kind == "M" else "duration"
            return ("plain", None) if numpy.isnat(value) else (kind, int(value.astype("int64")))
        plain = value.item()
        # NumPy gives a bare number for a time that Python cannot hold.
        lost = value.dtype.kind in "mM" and isinstance(plain, int)
        if not lost and not isinstance(plain, numpy.generic):
            return "plain", plain
    if hasattr(value, "as_py"):
        return "plain", value.as_py()
    return "refused", f"a {type(value).__name__} cannot be stored; convert it to a plain value"


def _describe_datetime(value: dt.datetime) -> tuple[str, int]:
    zoned = value.utcoffset() is not None
    elapsed = dt.datetime.__sub__(value, _EPOCH_UTC if zoned else EPOCH)
    nanos = elapsed // MICROSECOND * 1000 + getattr(value, "nanosecond", 0)
    return "instant" if zoned else "timestamp", nanos


def _describe_decimal(value: Decimal) -> tuple[str, object]:
    sign, digits, exponent = value.as_tuple()
    if (
        not isinstance(exponent, int)
        or max(len(digits) + max(exponent, 0), -exponent) > _MAX_DIGITS
    ):
        return "refused", f"{value} does not fit a decimal of {_MAX_DIGITS} digits; round it"
    unscaled = int(Decimal((sign, digits, max(exponent, 0))))
    return "decimal", (unscaled, max(-exponent, 0))


def time_from_nanos(nanos: int) -> dt.time:
    if nanos % 1000:
        raise _too_fine("time")
    return (EPOCH + nanos // 1000 * MICROSECOND).time()


def duration_from_nanos(nanos: int) -> Any:
    if nanos % 1000:
        return _pandas("duration").Timedelta(nanos, "ns")
    return nanos // 1000 * MICROSECOND


def timestamp_from_nanos(nanos: int, zone: str | None) -> Any:
    if nanos % 1000:
        return _pandas("timestamp").Timestamp(nanos, unit="ns", tz=zone and _zone(zone))
    elapsed = nanos // 1000 * MICROSECOND
    if zone is None:
        return EPOCH + elapsed
    try:
        return (_EPOCH_UTC + elapsed).astimezone(_zone(zone))
    except OverflowError:
        # In its own zone, this instant falls outside the years 1 to 9999.
        return _EPOCH_UTC + elapsed


def interval(months: int, days: int, nanos: int) -> Any:
    if months:
        raise InvalidInputError("a timedelta cannot hold months; use to_arrow(), or cast to string")
    return duration_from_nanos(days * 86_400 * 10**9 + nanos)


def mapping(keys: list[Any], values: list[Any]) -> dict[Any, Any] | list[tuple[Any, Any]]:
    """A dict, or the pairs if their keys repeat or are nested."""
    pairs = list(zip(keys, values, strict=True))
    if any(isinstance(key, list | dict) for key in keys) or len(set(keys)) < len(keys):
        return pairs
    return dict(pairs)


@cache
def _zone(name: str) -> dt.tzinfo | None:
    if name == "UTC":
        return dt.timezone.utc
    return dt.datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)


def _pandas(kind: str) -> Any:
    if "pandas" not in sys.modules and not find_spec("pandas"):
        raise _too_fine(kind)
    import pandas

    return pandas


def _too_fine(kind: str) -> InvalidInputError:
    return InvalidInputError(
        f"a {kind} has nanoseconds, which Python's own types would drop; "
        "use to_arrow() or to_polars(), or cast it to string"
    )
