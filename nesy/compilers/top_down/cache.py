"""The component cache (Bacchus, Dalmao and Pitassi, FOCS 2003). Keys are compared in full."""

from nesy.compilers.arithmetic_circuit import ZERO
from nesy.compilers.native.state import Int32s, Int64s
from nesy.compilers.top_down.components import DIGEST, KEY, KEY_END, NODE, Splitter

_LINK, _RESULT, _WORDS = range(3)
"""An entry's words: its hash and the next in its bucket; its length, use and node; its key."""
_LOW = 2**31 - 1
_USED = 2**31


class Cache(Splitter):
    """A hash table of at most about `most_words`."""

    entries: Int64s
    entries_top: int
    entries_limit: int
    entry_count: int
    most_words: int
    buckets: Int32s
    bucket_mask: int
    entries_hashed: int


def look_up(s: Cache, part: int) -> int:
    """The component's node, or ZERO if it is not known. Only satisfiable ones are stored."""
    entries, digest = s.entries, s.components[part + DIGEST]
    key = s.components[part + KEY]
    length = s.components[part + KEY_END] - key
    s.ticks += 30
    at = s.buckets[digest & s.bucket_mask] - 1
    while at >= 0:
        if entries[at + _LINK] >> 31 == digest and entries[at + _RESULT] >> 32 == length:
            same = 0
            while same < length and entries[at + _WORDS + same] == s.keys[key + same]:
                same += 1
            if same == length:
                entries[at + _RESULT] |= _USED
                return entries[at + _RESULT] & _LOW
        at = (entries[at + _LINK] & _LOW) - 1
    return ZERO


def remember(s: Cache, part: int) -> None:
    if s.entries_top > s.most_words:
        _evict(s)
    at, key = s.entries_top, s.components[part + KEY]
    length = s.components[part + KEY_END] - key
    s.entries[at + _LINK] = s.components[part + DIGEST] << 31
    s.entries[at + _RESULT] = length << 32 | s.components[part + NODE]
    for offset in range(length):
        s.entries[at + _WORDS + offset] = s.keys[key + offset]
    s.entries_top += _WORDS + length
    s.entry_count += 1
    rehash_entries(s)


def rehash_entries(s: Cache) -> None:
    """Enter the entries that the buckets lack."""
    while s.entries_hashed < s.entries_top:
        at = s.entries_hashed
        digest = s.entries[at + _LINK] >> 31
        s.entries[at + _LINK] = digest << 31 | s.buckets[digest & s.bucket_mask]
        s.buckets[digest & s.bucket_mask] = at + 1
        s.entries_hashed += _WORDS + (s.entries[at + _RESULT] >> 32)


def _evict(s: Cache) -> None:
    """Keep the newest quarter, and up to half in older entries that were used since last time."""
    entries, end = s.entries, s.entries_top
    at = s.entries_top = s.entries_hashed = s.entry_count = 0
    while at < end:
        words = _WORDS + (entries[at + _RESULT] >> 32)
        is_used = entries[at + _RESULT] & _USED != 0
        if 4 * at > 3 * end or (is_used and 2 * (s.entries_top + words) < end):
            entries[at + _RESULT] &= ~_USED
            for offset in range(words):
                entries[s.entries_top + offset] = entries[at + offset]
            s.entries_top += words
            s.entry_count += 1
        at += words
    for bucket in range(s.bucket_mask + 1):
        s.buckets[bucket] = 0
    s.ticks += end
