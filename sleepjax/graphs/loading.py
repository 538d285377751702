"""`load` is a reader, so it lives in `io`. This is the one place where `graphs` imports that package."""

from sleepjax.io.graph_files import load as load
