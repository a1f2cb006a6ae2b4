"""`python -m xutils`."""

from xutils.cli import main

if __name__ == "__main__":
    main()
