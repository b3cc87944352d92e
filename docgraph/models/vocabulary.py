"""Words to rows of an embedding table."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from docgraph.errors import InputError
from docgraph.models.batch import Index, ranges
from docgraph.progress import say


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
        word = word.encode(errors="replace").decode()  # the tokenizer refuses a lone surrogate
        return tuple(self.tokenizer.encode(word, add_special_tokens=False).ids) or (self.unknown,)

    def word_by_word(self, words: Sequence[str]) -> tuple[Index, Index]:
        """The pieces of each word on its own, in a row, and the word of each."""
        pieces = list(map(self.pieces, words))
        counts = np.fromiter(map(len, pieces), np.int64, len(pieces))
        return np.fromiter(chain.from_iterable(pieces), np.int64), np.repeat(np.arange(len(pieces)), counts)

    def running_text(self, words: Sequence[str], spaced: Sequence[bool]) -> tuple[Index, Index, Index]:
        """The pieces of a text, given which words follow a space; and (word, place) for each piece of each word.

        A piece such as ")." belongs to two words. A word without pieces takes the next one.
        """
        text = "".join(" " + word if space else word for word, space in zip(words, spaced, strict=True))
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        ends = np.cumsum(lengths + np.array(spaced, bool))
        encoded = self.tokenizer.encode(text, add_special_tokens=False)
        opens, closes = np.array(encoded.offsets or [(0, 0)]).T
        first = np.searchsorted(closes, ends - lengths, side="right").clip(max=len(closes) - 1)
        return np.array(encoded.ids or [self.unknown]), *ranges(first, np.searchsorted(opens, ends).clip(first + 1))

    def check_reads(self, words: Counter[str], source: str) -> None:
        """Refuse a training text of which most words, numbers and punctuation aside, are unknown."""
        unknown = {self.unknown, self.tokenizer.token_to_id("[UNK]")}
        counts = {word: count for word, count in words.items() if word.isalpha()}
        share = sum(count for word, count in counts.items() if unknown.intersection(self.pieces(word)))
        if 2 * share <= (total := sum(counts.values())):
            return
        problem = f"{source} does not know {share / total:.0%} of the training text's words"
        if share == total or not isinstance(self.tokenizer.model, WordLevel) or self.tokenizer.get_vocab_size() > 1000:
            raise InputError(f"{problem}: choose one for the text's language, with its own model's tokenizer")
        say(problem)  # a file of so few vectors was picked by hand
