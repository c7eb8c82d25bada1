"""What to say of the characters that word processors and web pages put into typed text."""

import unicodedata

QUOTATION_MARKS = "`\xb4\u2018\u2019\u201a\u201c\u201d\u201e\xab\xbb"
DASHES = "\u2010\u2011\u2013\u2014\u2212"


def character_text(character: str) -> str:
    """The character, with its name unless it is ASCII: many look like another, or like nothing."""
    name = "" if character.isascii() else unicodedata.name(character, "").lower()
    return f"{character!r} ({name})" if name else repr(character)


def hidden_in(quotation: str) -> str:
    """A warning if the quotation holds a character that shows as a space or not at all, or ""."""
    if quotation.isprintable():
        return ""
    # Joiners are part of the spelling of emoji and of several scripts.
    hidden = (c for c in quotation if not c.isprintable() and c not in "\t\n\u200c\u200d")
    if not (character := next(hidden, None)):
        return ""
    return (
        f"This quotation holds {character_text(character)}, so it differs from the same words "
        "typed plainly. If that is not meant, type it again."
    )
