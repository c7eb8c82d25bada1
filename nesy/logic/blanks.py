"""Blanks that training never had. A model assumes that there are none, and so abstains on one."""

from collections.abc import Collection
from dataclasses import replace

from nesy.logic.formula import Connective, Literal, all_of
from nesy.logic.theory import Theory, forbids_blank
from nesy.logic.vocabulary import Vocabulary


def allowing_blanks(vocabulary: Vocabulary, names: Collection[str]) -> Vocabulary:
    """As if training had shown a blank in each of these columns."""
    return Vocabulary(
        replace(c, gaps=True) if c.name in names and c.gaps is False else c for c in vocabulary
    )


def refusing_blanks(theory: Theory, also: Collection[str] = ()) -> Theory:
    """With `decided(c)` assumed of each column that had no blank, and is read or among `also`."""
    tested = theory.names_read.union(also)
    names = {c.name for c in theory.vocabulary if c.gaps is False and c.name in tested}
    names.update(theory.filled)
    others = (x for x in theory.assumptions if not forbids_blank(x, theory))
    filled = (Literal(name, "decided") for name in theory.vocabulary.names if name in names)
    return replace(theory, assumptions=(*others, *filled))


def with_blanks(theory: Theory) -> Theory:
    """The same model with those assumptions moved into its rules, so that proofs cover blanks."""
    if not theory.filled:
        return theory
    guard = all_of(Literal(name, "decided") for name in theory.filled)
    rules = (replace(rule, body=Connective("and", (guard, rule.body))) for rule in theory.rules)
    others = (x for x in theory.assumptions if not forbids_blank(x, theory))
    return replace(theory, rules=tuple(rules), assumptions=tuple(others))
