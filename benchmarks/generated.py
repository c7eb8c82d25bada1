"""Large SDD files, written directly. `scale` 1 gives about a million edges."""

import random
from pathlib import Path


class _Writer:
    def __init__(self):
        self.lines = ["F 0", "T 1"]

    def add(self, kind, *fields):
        self.lines.append(" ".join(map(str, [kind, len(self.lines), 0, *fields])))
        return len(self.lines) - 1

    def decision(self, elements):
        return self.add("D", len(elements), *(part for element in elements for part in element))

    def save(self, path):
        Path(path).write_text("\n".join([f"sdd {len(self.lines)}", *self.lines, ""]))
        return path


def checksum(path, scale=1.0):
    """Wide and shallow: a weighted sum of bits is 0 modulo 31, under a balanced vtree."""
    rng, writer, modulus = random.Random(0), _Writer(), 31

    def residues(low, high, wanted):
        if high - low == 1:
            return {0: writer.add("L", -high), rng.randrange(1, modulus): writer.add("L", high)}
        middle = (low + high) // 2
        left, right = residues(low, middle, None), residues(middle, high, None)
        return {
            r: writer.decision(
                [(node, right.get((r - a) % modulus, 0)) for a, node in left.items()]
            )
            for r in wanted or sorted({(a + b) % modulus for a in left for b in right})
        }

    residues(0, round(3700 * scale), [0])
    return writer.save(path)


def grid(path, scale=1.0):
    """Narrow and deep: no two neighbours of a grid 14 wide are both true, as a decision diagram."""
    writer, width = _Writer(), 14
    count = width * (2 + round(25 * scale))

    def step(cell, last, bit):
        """`last` holds the bit of each column's latest cell."""
        column = 1 << cell % width
        if bit and last & (column | column >> 1):
            return None
        return last | column if bit else last & ~column

    states = [{0}]
    for cell in range(count):
        states.append({step(cell, s, bit) for s in states[-1] for bit in (0, 1)} - {None})
    nodes = dict.fromkeys(states[-1], 1)
    for cell in reversed(range(count)):
        literals = writer.add("L", -cell - 1), writer.add("L", cell + 1)
        subs = {
            s: tuple(nodes.get(step(cell, s, b), 0) for b in (0, 1)) for s in sorted(states[cell])
        }
        made = {
            pair: pair[0]
            if pair[0] == pair[1]
            else writer.decision(list(zip(literals, pair, strict=True)))
            for pair in dict.fromkeys(subs.values())
        }
        nodes = {state: made[pair] for state, pair in subs.items()}
    return writer.save(path)
