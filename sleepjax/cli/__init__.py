"""The command line. Only a command that runs imports JAX or NumPy, so that help comes at once."""

from sleepjax.cli.commands import main

__all__ = ["main"]
