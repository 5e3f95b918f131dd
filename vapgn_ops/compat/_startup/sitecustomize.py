"""Installs the import hook at interpreter startup, then runs the sitecustomize that this hides."""

import importlib
import importlib.util
import sys
from pathlib import Path


def install_hook() -> None:
    """Loads the hook by its path, because importing it through vapgn_ops would import torch."""
    path = Path(__file__).parent.parent / "_import_hook.py"
    spec = importlib.util.spec_from_file_location("vapgn_import_hook", path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.install_import_hook()


def import_next_sitecustomize() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    this_module = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__) is not None:
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this_module)


install_hook()
import_next_sitecustomize()
