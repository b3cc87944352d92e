"""Documents to batched index tensors. A batch numbers its words, sentences, mentions and entities straight through."""
