"""Training: `step` and `loop` train any `task`, and `protocol` runs a whole experiment around them."""
