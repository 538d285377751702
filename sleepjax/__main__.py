"""`python -m sleepjax` is the command `sleepjax`."""

import sys

from sleepjax.cli import main

if __name__ == "__main__":
    sys.exit(main())
