"""The command line. Only a command that runs imports JAX or NumPy, so that help comes at once."""

from sleepjax.cli.app import main

__all__ = ["main"]
