"""The peers of `benchmarks/finetuning.py`. They run in PyTorch's environment, without Seedbed."""
