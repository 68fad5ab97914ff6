"""The ``skep`` command, which ``python -m skep`` runs too."""

import signal
import sys

from ._native import run_shell


def main() -> int:
    # The shell expects the signal handling that a native program starts with.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_shell(["skep", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
