"""`python -m jaxlinear`."""

from ._command.main import main

if __name__ == "__main__":
    main()
