"""Options in, exit code out. Each command has a module, and `app` puts them together."""

import gc
import sys
from contextlib import nullcontext

_NEED_NO_MODEL = {"-h", "--help", "--version", "explain", "targets"}


def main() -> None:
    """The `convcheck` program."""
    # A run is short and builds few cycles, so looking for them often only costs time.
    gc.set_threshold(200_000)
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(130)  # as a shell reports Ctrl-C
    except Exception as error:  # left alone it would exit 1, which reads as a finding
        from convcheck.cli import terminal
        from convcheck.errors import reason

        terminal.complain(reason(error))
        sys.exit(2)
    finally:
        gc.freeze()  # spares the sweep of every object at exit


def _run() -> None:
    from convcheck.isolation.children import head_start

    # Importing onnx takes longer than reading the options, so the two go on side by side.
    reads_models = sys.argv[1:] and _NEED_NO_MODEL.isdisjoint(sys.argv)
    with head_start("onnx") if reads_models else nullcontext():
        from convcheck.cli import terminal
        from convcheck.cli.app import app

        terminal.prepare()
        app(prog_name="convcheck")
