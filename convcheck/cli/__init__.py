"""Options in, exit code out. Each command has a module, and `app` puts them together."""

import gc
import sys

from convcheck.cli import terminal
from convcheck.errors import reason


def main() -> None:
    """The `convcheck` program."""
    # A run is short and builds few cycles, so looking for them often only costs time.
    gc.set_threshold(200_000)
    terminal.prepare()
    try:
        from convcheck.cli.app import app

        app(prog_name="convcheck")
    except KeyboardInterrupt:
        sys.exit(130)  # as a shell reports Ctrl-C
    except Exception as error:  # left alone it would exit 1, which reads as a finding
        terminal.complain(reason(error))
        sys.exit(2)
    finally:
        gc.freeze()  # spares the sweep of every object at exit
