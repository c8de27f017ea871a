"""`python -m jaxlinear`."""

import sys

from ._command.bench.main import main as bench
from ._command.main import main as check

if __name__ == "__main__":
    if sys.argv[1:2] == ["bench"]:
        sys.exit(bench(sys.argv[2:]))
    check()
