"""Reading documents: one module per format, and `files.read` to tell them apart."""
