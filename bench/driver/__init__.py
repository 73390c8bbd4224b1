"""The driver behind bench/compare.py and scripts/run. docs/benchmarks.md has the method."""
