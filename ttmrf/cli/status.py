"""Exit statuses, and remarks on stderr."""

import sys
from contextlib import suppress

ANSWERED = 0
NO_ANSWER = 1
BAD_INPUT = 2
SHORT_OF_TOLERANCE = 3
INTERRUPTED = 130  # as a shell reports these signals
BROKEN_PIPE = 141


def say(message: str) -> None:
    """Print one line on stderr."""
    if sys.stderr is not None:
        with suppress(OSError):
            print("ttmrf:", *message.splitlines(), file=sys.stderr)
