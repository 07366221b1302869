"""`python -m graphpool`."""

from graphpool.cli import main

if __name__ == "__main__":
    main()
