"""The `vapgn` command, which reports a user error as one line and a non-zero exit code."""

import atexit
import gc
import sys
from collections.abc import Sequence
from importlib import metadata

from vapgn.errors import UserError, wrap_memory_errors

_EXTRAS_BY_MODULE = {
    "laspy": "scans",
    "lazrs": "scans",
    "lzf": "scans",
    "onnx": "export",
    "onnxscript": "export",
    "open3d": "mesh",
}


def main(arguments: Sequence[str] | None = None) -> None:
    if list(sys.argv[1:] if arguments is None else arguments) == ["--version"]:
        print(f"vapgn {metadata.version('vapgn')}")  # before the imports that need an extra
        return
    # Garbage collection during and after torch's import takes a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        from vapgn.cli import run_command

        with wrap_memory_errors():
            run_command(arguments)
    except ModuleNotFoundError as error:
        extra = _EXTRAS_BY_MODULE.get(error.name or "", "train")
        sys.exit(f'vapgn: {error.name} is missing; in the checkout, run pip install ".[{extra}]"')
    except (UserError, OSError, ImportError) as error:
        sys.exit(f"vapgn: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
