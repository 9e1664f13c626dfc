"""The `anyfloat` command."""

from anyfloat.cli.command import main

__all__ = ["main"]
