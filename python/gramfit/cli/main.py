"""The gramfit command: its sub-commands, and how their faults reach the user."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from gramfit._errors import GramfitWarning
from gramfit._version import __version__
from gramfit.cli import bench, demo, fit, info, predict
from gramfit.cli.messages import say
from gramfit.cli.signals import exit_on_signals

_COMMANDS = (fit, predict, demo, bench, info)
_USERS_FAULTS = (ValueError, TypeError, OSError, ImportError, MemoryError)
# What a shell reports for a process that these signals ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gramfit",
        description="Linear least squares for files of any size.",
        epilog="Run 'gramfit COMMAND --help' for a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"gramfit {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(subparsers)
    return parser


def _show_warning(message: Warning | str, category: type[Warning], *_: object) -> None:
    say("note" if category is GramfitWarning else "warning", message)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    args = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that cannot show a column's name should still get the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_on_signals(), warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = _show_warning  # type: ignore[assignment]
        try:
            args.run(args)
            sys.stdout.flush()
        except KeyboardInterrupt:
            return _INTERRUPTED
        except BrokenPipeError:
            # Python flushes stdout again at exit, which would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _PIPE_CLOSED
        except _USERS_FAULTS as error:
            say("error", error)
            return 1
    return 0
