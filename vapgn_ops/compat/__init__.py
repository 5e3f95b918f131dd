"""Other libraries' calls, with their names, conventions and numbers, on vapgn_ops.

Import the module named after the library that you use, or serve the libraries' own import names
with `install_import_hook()` or `python -m vapgn_ops.compat SCRIPT.py`.
"""

from vapgn_ops.compat._import_hook import install_import_hook

__all__ = ["install_import_hook"]
