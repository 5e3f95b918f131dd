"""Inputs, peers, timers, result files and tables, shared by the benchmark scripts."""
