"""Rulebooks and properties, from text."""

from dataclasses import replace
from os import PathLike

from nesy.base.files import FilePath, is_path, read_text
from nesy.base.options import option
from nesy.errors import InputError
from nesy.language.binding import Binder, is_probability
from nesy.language.inference import are_numbers, categories_of, declarations_in, infer_vocabulary
from nesy.language.literals import is_name, number_of
from nesy.language.scores import floats_in, with_links
from nesy.language.syntax import RuleText, Syntax
from nesy.logic.formula import TRUE, AnyScore, Formula, highest, walk
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Declaration, Vocabulary

MOST_MEGABYTES = 10


def source_of(path: FilePath) -> RuleText:
    return RuleText(read_text(path, most_megabytes=MOST_MEGABYTES), str(path))


def source_for(given: RuleText | FilePath, name: str) -> RuleText:
    """Rules or properties from their text or their path. Messages call a text by `name`."""
    if isinstance(given, RuleText):
        return given
    if not isinstance(given, str | PathLike):
        raise InputError(f"{option(name)} takes text or a path, not {type(given).__name__}.")
    return source_of(given) if is_path(given) else RuleText(str(given), name)


def parse_theory(
    text: str,
    vocabulary: Vocabulary | Declaration | None = None,
    *,
    outputs: Vocabulary | Declaration | None = None,
) -> Theory:
    """The theory of rules and assumptions such as `"y = go if green. assume not (red and green)."`

    Without `outputs`, each output takes the values that its rules give, in that order. Without a
    `vocabulary`, a concept may also be missing or take values that the text does not name; such
    a theory can be proved things of, but not compiled.
    """
    if not isinstance(text, str):
        raise InputError(
            f"parse_theory takes text, not {type(text).__name__}; nesy.load opens files."
        )
    return read_theory(
        RuleText(text, "rules"),
        None if vocabulary is None else Vocabulary(vocabulary),
        None if outputs is None else Vocabulary(outputs),
    )


def formulas_in(source: RuleText) -> list[Syntax]:
    """The bodies of the rules, and then the assumptions."""
    statements = source.statements()
    bodies = [x.args[2] for x in statements if x.kind == "rule" and len(x.args) == 3]
    return [*bodies, *(x.args[0] for x in statements if x.kind == "assume")]


def read_theory(
    source: RuleText, vocabulary: Vocabulary | None = None, outputs: Vocabulary | None = None
) -> Theory:
    statements = source.statements()
    for statement in statements:
        if statement.kind == "property":
            source.fail(statement.token, "A property belongs with those given to verify.")
    for node in filter(is_probability, walk(formulas_in(source))):
        source.fail(node.token, "Only a property can test a probability. A rule tests concepts.")
    written = [statement for statement in statements if statement.kind == "rule"]
    assumed = [statement.args[0] for statement in statements if statement.kind == "assume"]
    if vocabulary is None:
        vocabulary = infer_vocabulary(source, formulas_in(source), declarations_in(source))
        if any(statement.kind == "floats" for statement in statements):  # A converted model.
            vocabulary = Vocabulary(replace(concept, verbatim=True) for concept in vocabulary)
    if outputs is None:
        outputs = _infer_outputs(source, written)
    binder, floats = Binder(source, vocabulary), floats_in(source, outputs)
    rules: list[Rule] = []
    closed: set[str] = set()
    scored: dict[str, dict[int, AnyScore]] = {}
    for statement in written:
        name, value, *body = statement.args
        with source.locating(name):
            output = outputs[source.name_of(name)]
        if output.name in vocabulary:
            source.fail(
                name.token,
                f"{output.name!r} is decided by rules, so it cannot also be a concept that rules "
                "or assumptions test.",
            )
        if output.name in closed:
            source.fail(name.token, "This rule comes after 'otherwise', so it would never apply.")
        if not body:
            closed.add(output.name)
        condition: Formula = TRUE
        if body and body[0].kind == "scores":
            added = floats.get(output.name)
            score = binder.float_score(body[0], added) if added else binder.score(body[0])
            scored.setdefault(output.name, {})[len(rules)] = score
        elif output.name in scored:
            source.fail(name.token, "This rule comes after scores, so it would never apply.")
        elif body:
            condition = binder.formula(*body)
        rules.append(Rule(output.name, binder.value(output, value), condition))
    for scores in scored.values():
        for place, condition in zip(scores, highest(list(scores.values())), strict=True):
            rules[place] = replace(rules[place], body=condition)
    assumptions = (x for node in assumed for x in _one_for_each_column(binder.formula(node)))
    return with_links(source, Theory(vocabulary, outputs, tuple(rules), tuple(assumptions)))


def _one_for_each_column(assumption: Formula) -> tuple[Formula, ...]:
    """`decided(a) and decided(b)` is two assumptions, so that a verdict lists the one it needs."""
    if assumption.op == "and" and {part.op for part in assumption.args} == {"decided"}:
        return assumption.args
    return (assumption,)


def _infer_outputs(source: RuleText, rules: list[Syntax]) -> Vocabulary:
    heads: dict[str, list[Syntax]] = {}
    for rule in rules:
        if not is_name(rule.args[0]) or not source.name_of(rule.args[0]):
            source.fail(rule.token, "A rule starts with the name of the output that it decides.")
        heads.setdefault(source.name_of(rule.args[0]), []).append(rule.args[1])
    return Vocabulary(
        Concept(name, tuple(dict.fromkeys(number_of(source, node) for node in nodes)))
        if are_numbers(source, nodes)
        else Concept(name, categories_of(source, nodes))
        for name, nodes in heads.items()
    )
