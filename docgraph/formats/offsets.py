"""Whether offsets lead to the words that they are meant to."""

import re
from collections.abc import Collection, Sequence

from docgraph.errors import InputError

SLIPS = {  # what to add to a start and an end, and the habit that it undoes
    (-1, -1): "count from 1",
    (0, 1): "include their end",
    (-1, 0): "count from 1 and include their end",
}
NOT_ASCII_ALPHANUMERIC = re.compile("[^a-z0-9]+")


def cuts_a_word(text: str, start: int, end: int) -> bool:
    return inside_a_word(text, start) or inside_a_word(text, end)


def inside_a_word(text: str, at: int) -> bool:
    """Scripts without letter case, such as Chinese, may have no spaces to tell by."""
    pair = text[at - 1 : at + 1]
    return at > 0 and len(pair) == 2 and pair.isalnum() and all(c.isdigit() or c.lower() != c.upper() for c in pair)


def check_words(text: str, spans: Collection[tuple[int, int]], least: int, any_cause: bool = False) -> None:
    """Refuse mentions that mostly cut words, as a few real ones do ("antiasthma").

    It takes at least `least` of them, and a slip that explains them unless `any_cause` is set. Fewer will do if each
    is a word less its first letter and with the character after it, as no real mention is.
    """
    cut = [span for span in spans if cuts_a_word(text, *span)]
    from_one = all(inside_a_word(text, start) and is_tidy(text, start - 1, end - 1) for start, end in spans)
    if (len(cut) < least and not from_one) or 2 * len(cut) <= len(spans):
        return
    left = {(a, b): sum(not is_tidy(text, start + a, end + b) for start, end in spans) for a, b in SLIPS}
    slip = min(left, key=left.__getitem__)
    if 4 * left[slip] <= len(cut):
        cause = f"the offsets seem to {SLIPS[slip]}"
    elif any_cause and len(cut) >= min(3, len(spans)):
        cause = "unless that is meant (then give each its text), the offsets may count bytes, or in another text"
    else:
        return
    start, end = min(cut)
    raise InputError(
        f"{len(cut)} of {len(spans)} mentions cut a word, as {text[start:end][:40]!r} does: {cause}; "
        "count characters from 0, and end after the last one"
    )


def is_tidy(text: str, start: int, end: int) -> bool:
    found = text[start:end]
    return 0 <= start < end <= len(text) and found == found.strip() and not cuts_a_word(text, start, end)


def is_quoted(text: str, start: int, end: int, quote: str) -> bool:
    """Whether the quote is this span of the text, if need be in another case, spelling or punctuation, or abridged."""
    found = text[start:end]
    if found.split() == quote.split() or found.lower() == quote.lower():
        return True
    if cuts_a_word(text, start, end) or (len(quote) == len(found) and is_near(text, start, end, quote)):
        return False
    letters, quoted = (NOT_ASCII_ALPHANUMERIC.sub("", words.lower()) for words in (found, quote))
    if not letters or not quoted:  # a Greek letter alone may be spelt out
        return min(len(found), len(quote)) == 1 and found.isascii() != quote.isascii()
    spelt_out = any(c.isalpha() and not c.isascii() for c in found)
    return is_within(quoted, letters) or (spelt_out and is_within(letters, quoted))


def is_near(text: str, start: int, end: int, quote: str) -> bool:
    return quote in text[max(0, start - 20) : max(0, end + 20)]


def is_within(part: Sequence[str], whole: Sequence[str]) -> bool:
    """Whether `part` is `whole` with some items left out."""
    rest = iter(whole)
    return all(item in rest for item in part)
