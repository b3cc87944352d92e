"""What training starts from: the named corpora, word vectors and dependency parses."""
