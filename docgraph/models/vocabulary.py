"""Words to rows of an embedding table."""

from functools import lru_cache

from tokenizers import Tokenizer


class Vocabulary:
    """A word is one or more pieces: subwords, or a single row where the table has whole words."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.unknown = tokenizer.token_to_id(getattr(tokenizer.model, "unk_token", None) or "<unk>") or 0
        self.pieces = lru_cache(maxsize=1 << 16)(self._pieces)
        marked = tokenizer.encode("a")
        first, last = marked.special_tokens_mask.index(0), marked.special_tokens_mask[::-1].index(0)
        self.opening = marked.ids[:first]  # what a transformer expects around a window: [CLS] and [SEP]
        self.closing = marked.ids[len(marked.ids) - last :]

    def __reduce__(self) -> tuple[type, tuple[Tokenizer]]:
        return Vocabulary, (self.tokenizer,)  # the cache does not pickle

    def _pieces(self, word: str) -> tuple[int, ...]:
        # A word of white space has no subword, but must keep its place.
        return tuple(self.tokenizer.encode(word, add_special_tokens=False).ids) or (self.unknown,)
