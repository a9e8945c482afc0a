"""The cases of `benchmarks/accelerator.py`, and the processes that run them."""
