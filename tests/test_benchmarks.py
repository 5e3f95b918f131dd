"""The benchmark harness saves every completed case, and records where its results came from."""

import sys

import pytest
import torch

from benchmarks.harness import results, runner
from benchmarks.harness.options import parse_options
from benchmarks.report import print_tables


@pytest.fixture
def options(tmp_path, monkeypatch):
    arguments = ["--quick", "--out", str(tmp_path), "--threads", str(torch.get_num_threads())]
    monkeypatch.setattr(sys, "argv", ["knn.py", *arguments])
    monkeypatch.setattr(sys, "orig_argv", ["/usr/bin/python3", "-m", "benchmarks.knn", *arguments])
    monkeypatch.setattr(runner, "retain_freed_memory", lambda: None)  # it affects the whole process
    monkeypatch.setenv("VAPGN_COMMIT", "abc1234")
    results.get_commit.cache_clear()
    yield parse_options(None)
    results.get_commit.cache_clear()


def test_a_failing_case_fails_the_run_and_keeps_the_other_results(options, capsys):
    cases = {
        "first": lambda: [{"ms": 1.23456, "baseline": "peer", "baseline_ms": 5.0}],
        "failing": lambda: [{"ms": 1 / 0}],
        "last": lambda: [{"ms": 2.0}],
    }
    with pytest.raises(SystemExit, match="failing"):
        runner.run_benchmark("knn", cases, options)

    saved = results.load_results("knn", results.get_hardware("cpu")["simd"], options.out)
    assert [(row["case"], row["ms"]) for row in saved["rows"]] == [("first", 1.235), ("last", 2.0)]
    assert saved["commit"] == "abc1234"
    assert saved["command"].startswith(
        f"python -m benchmarks.knn --quick --out {options.out.name} "
    )
    print_tables(options.out)
    assert "| first | 1.24 (4.0x peer) |" in capsys.readouterr().out
