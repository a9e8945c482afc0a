"""The programs that benchmarks/run.py times. Each file needs only its own framework."""
