"""Modules that setup.py imports. They are in the sdist and are not installed."""
