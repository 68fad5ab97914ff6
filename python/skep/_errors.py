"""The exceptions, sorted by what the caller does next."""


class Error(Exception):
    """The root of every Skep exception."""


class ConflictError(Error):
    """Another commit got there first. Nothing was saved, so run the transaction again."""


class ConstraintError(Error):
    """The write would break a primary key or ``NOT NULL``. Nothing of it was saved."""


class NotFoundError(Error, LookupError):
    """A database, table, column or file does not exist."""


class InvalidInputError(Error, ValueError):
    """A statement, value or argument is wrong."""


class AlreadyExistsError(InvalidInputError):
    """The name is taken."""


class UnsupportedError(InvalidInputError):
    """The request is well formed, but Skep does not do it."""


class HistoryExpiredError(Error):
    """The version asked for is no longer kept."""


class CorruptionError(Error):
    """Stored bytes are damaged."""


class OutcomeUnknownError(Error):
    """The commit may or may not be saved. Connect again and look before repeating it."""


class AbortedError(Error):
    """The work was stopped from outside. Nothing was saved."""


class BusyError(Error):
    """Another process held something for too long. Nothing was saved."""


class StorageError(Error, OSError):
    """The operating system refused an operation, as when the disk is full."""


class InputWarning(UserWarning):
    """Says what Skep assumed about an input, such as the layout of a CSV file."""
