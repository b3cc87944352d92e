"""The kernels beside their fastest alternatives. `python benchmarks/run.py` runs it all."""
