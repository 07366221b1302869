"""Where the `graphpool` command and `python -m graphpool` start."""

import sys

_INTERRUPTED = 130


def main() -> None:
    if sys.argv[1:] in (["--help"], ["-h"]):
        # Importing click alone takes three times as long as starting Python.
        from graphpool.overview import overview

        print(overview())
        return
    try:
        from graphpool.cli import main as run_command

        run_command(prog_name="graphpool")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
