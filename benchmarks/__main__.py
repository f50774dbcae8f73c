"""`python -m benchmarks`: the `densebench` command, for a checkout that is not installed."""

import sys

from benchmarks.cli import main

if __name__ == "__main__":
    sys.exit(main())
