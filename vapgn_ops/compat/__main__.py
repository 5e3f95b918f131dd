"""Runs a program unedited, with the import hook active in it and in its child processes."""

import os
import sys
from pathlib import Path

USAGE = """\
usage: python -m vapgn_ops.compat SCRIPT.py [ARGUMENT...]
       python -m vapgn_ops.compat --exec COMMAND [ARGUMENT...]"""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE, __doc__, sep="\n\n")
        return
    if arguments in ([], ["--exec"]):
        sys.exit(USAGE)
    command = arguments[1:] if arguments[0] == "--exec" else [sys.executable, *arguments]
    # Every interpreter that inherits this path runs the sitecustomize module in it at startup.
    search_path = [str(Path(__file__).resolve().parent / "_startup"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")


if __name__ == "__main__":
    main()
