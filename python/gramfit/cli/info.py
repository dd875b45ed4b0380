"""gramfit info: which back end, instruction set and threads are in use."""

import argparse

from gramfit.backends.settings import info
from gramfit.cli.arguments import Subparsers


def add_parser(subparsers: Subparsers) -> None:
    about = "show the version, back end, instruction set and thread count"
    subparsers.add_parser("info", help=about, description=about).set_defaults(run=run)


def describe_backend() -> str:
    now = info()
    core = f"C++ core, {now['isa']}" if now["isa"] else "NumPy back end"
    return f"gramfit {now['version']}: {core}, {now['n_threads']} thread(s)"


def run(args: argparse.Namespace) -> None:
    for name, value in info().items():
        shown = ", ".join(value) if isinstance(value, list) else value
        print(f"{name:<15} {shown or 'none'}")
