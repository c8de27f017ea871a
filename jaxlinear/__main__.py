"""`python -m jaxlinear`."""

import gc
import sys

from ._command.main import main

if __name__ == "__main__":
    # Several threads trace at once, which is slowed by cycle collection and by frequent switching.
    gc.disable()
    sys.setswitchinterval(0.05)
    main()
