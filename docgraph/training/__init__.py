"""Training: `examples` makes batches, `trainer` takes a step, `loop` runs epochs, and `protocol` whole experiments."""
