"""The statements that say what an output's scores mean, and how they are added."""

from dataclasses import replace

from nesy.language.binding import Binder
from nesy.language.literals import number_of
from nesy.language.syntax import RuleText, Syntax
from nesy.logic.floats import Floats
from nesy.logic.links import Link
from nesy.logic.scoring import scoring_of
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import Vocabulary


def floats_in(source: RuleText, outputs: Vocabulary) -> dict[str, Floats]:
    """By output, from `float32(y).`, `float64(y, 100).` and `float32(y, softmax).`"""
    found: dict[str, Floats] = {}
    for statement in (x for x in source.statements() if x.kind == "floats"):
        name, *options = statement.args
        floats = Floats(statement.token.lower())
        for option in options:
            if option.token.lower() == "softmax":
                floats = replace(floats, softmax=True)
            elif option.token.isdecimal() and 0 < (divisor := number_of(source, option)) < 10**7:
                floats = replace(floats, divisor=int(divisor))
            else:
                source.fail(option.token, "Expected softmax, or a whole number to divide by.")
        with source.locating(name):
            output = outputs[source.name_of(name)].name
        if found.setdefault(output, floats) is not floats:
            source.fail(statement.token, f"It is already said how to add the scores of {output!r}.")
    return found


def with_links(source: RuleText, theory: Theory) -> Theory:
    """With those of `logit(y = bad) = 0.3 * score - 2.` and `probability(y = bad) = score.`"""
    statements = [x for x in source.statements() if x.kind == "link"]
    for statement in statements:
        with source.locating(statement):
            theory = replace(theory, links=(*theory.links, _link(source, statement, theory)))
    for statement, link in zip(statements, theory.links, strict=True):
        if scoring_of(theory, link.output) is None:
            source.fail(
                statement.token,
                f"This needs one score for {link.value!r} and one for each class that it is "
                "compared with, as in 'y = good scores 0.' Scores that are probabilities each "
                "take such a line.",
            )
    return theory


def _link(source: RuleText, statement: Syntax, theory: Theory) -> Link:
    name, value, *numbers = statement.args
    output = theory.outputs[source.name_of(name)]
    given = {number.kind: number_of(source, *number.args) for number in numbers}
    return Link(
        output.name,
        Binder(source, theory.outputs).value(output, value),
        statement.token.lower(),
        given.get("slope", 1),
        given.get("intercept", 0),
    )
