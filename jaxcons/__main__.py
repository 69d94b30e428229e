"""`python -m jaxcons`."""

from jaxcons.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
