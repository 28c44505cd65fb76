"""The command line.

arguments.py  the commands' flags, and how a call is parsed
commands.py   what each command does and prints
"""

import os
import signal
import sys
from collections.abc import Sequence

from wdsbuild.cli.arguments import parse
from wdsbuild.errors import Error, UsageError
from wdsbuild.terminal import forgiving_stderr, shown_afterwards


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status 0 means that the dataset is whole, 1 a failure, and 2 a wrong call."""
    # We do no linear algebra, and BLAS's threads would slow the start and rule out forking.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with forgiving_stderr():
        return _run(sys.argv[1:] if arguments is None else list(arguments))


def _run(arguments: list[str]) -> int:
    try:
        with shown_afterwards():  # argparse ignores a failure to print --help or --version.
            command, options = parse(arguments)
        return int(command(**options) or 0)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("\nInterrupted. A build resumes when you run the same command again.", file=sys.stderr)
        return 128 + signal.SIGINT
    except MemoryError:
        print("error: Out of memory. Lower --workers or --memory, and run the command again.", file=sys.stderr)
        return 1
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
