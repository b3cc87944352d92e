"""Abbreviations that a text defines, as in "acute kidney injury (AKI)"."""

import re

BRACKETED = re.compile(r"[(\[](?<=\s.)\s?([^\W_][^()\[\];]{1,11}?)\s?(?:[)\]]|[;,:] )")
CLAUSE = re.compile(r"[.;:]\s|\s[(\[]")
REACH = 120  # characters before the bracket in which a long form is sought

Definition = tuple[int, int, int, int]  # start and end of the long form, then of the short one, in characters


def definitions(text: str) -> list[Definition]:
    """Brackets whose letters appear in order in the words before them (Schwartz and Hearst 2003)."""
    found = []
    for bracket in BRACKETED.finditer(text):
        short = bracket[1]
        if (short.islower() and len(short) > 5) or short.count(" ") > 1 or not any(map(str.isalpha, short)):
            continue
        before = CLAUSE.split(text[max(0, bracket.start() - REACH) : bracket.start()])[-1]
        start = _long_form(short, before)
        if start is not None:
            offset = bracket.start() - len(before)
            found.append((offset + start, offset + len(before.rstrip()), *bracket.span(1)))
    return found


def _long_form(short: str, before: str) -> int | None:
    """Where the shortest ending of `before` starts that spells `short`, with its first letter opening a word."""
    letters = [letter for letter in short.lower() if letter.isalnum()]
    lowered = before.replace("\u0130", "I").lower()  # the one letter whose lower case is longer
    at = len(lowered)
    for letter in reversed(letters[1:]):
        at = lowered.rfind(letter, 0, at)
        if at < 0:
            return None
    at = lowered.rfind(letters[0], 0, at)
    while at > 0 and lowered[at - 1].isalnum():
        at = lowered.rfind(letters[0], 0, at)
    if at < 0 or len(before) - at <= len(short) + 1 or len(before[at:].split()) > min(len(short) + 5, 2 * len(short)):
        return None
    return at
