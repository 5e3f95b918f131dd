"""Benchmarks of the networks, the data pipeline and the commands."""
