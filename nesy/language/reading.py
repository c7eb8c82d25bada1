"""Rulebooks and properties, from text."""

from dataclasses import replace

from nesy.errors import InputError
from nesy.files import FilePath, read_text
from nesy.language.binding import Binder, is_name, value_of
from nesy.language.inference import infer_vocabulary
from nesy.language.syntax import Source, Syntax
from nesy.logic.formula import TRUE, Formula, Score, highest
from nesy.logic.theory import Rule, Theory
from nesy.logic.vocabulary import Concept, Declaration, Value, Vocabulary

MOST_MEGABYTES = 10


def source_of(path: FilePath) -> Source:
    return Source(read_text(path, most_megabytes=MOST_MEGABYTES), str(path))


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
        Source(text, "rules"),
        None if vocabulary is None else Vocabulary(vocabulary),
        None if outputs is None else Vocabulary(outputs),
    )


def read_theory(
    source: Source, vocabulary: Vocabulary | None = None, outputs: Vocabulary | None = None
) -> Theory:
    statements = source.statements()
    for statement in statements:
        if statement.kind == "property":
            source.fail(statement.token, "A property belongs with those given to verify.")
    written = [statement for statement in statements if statement.kind == "rule"]
    assumed = [statement.args[0] for statement in statements if statement.kind == "assume"]
    formulas = [*(rule.args[2] for rule in written if len(rule.args) == 3), *assumed]
    if vocabulary is None:
        vocabulary = infer_vocabulary(source, formulas)
    if outputs is None:
        outputs = _infer_outputs(source, written)
    binder = Binder(source, vocabulary)
    rules: list[Rule] = []
    closed: set[str] = set()
    scored: dict[str, dict[int, Score]] = {}
    for statement in written:
        name, value, *body = statement.args
        with binder.at(name):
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
            scored.setdefault(output.name, {})[len(rules)] = binder.score(*body)
        elif output.name in scored:
            source.fail(name.token, "This rule comes after scores, so it would never apply.")
        elif body:
            condition = binder.formula(*body)
        rules.append(Rule(output.name, binder.value(output, value), condition))
    for scores in scored.values():
        for place, condition in zip(scores, highest(list(scores.values())), strict=True):
            rules[place] = replace(rules[place], body=condition)
    return Theory(vocabulary, outputs, tuple(rules), tuple(map(binder.formula, assumed)))


def _infer_outputs(source: Source, rules: list[Syntax]) -> Vocabulary:
    heads: dict[str, list[Value]] = {}
    for rule in rules:
        if not is_name(rule.args[0]) or not source.name_of(rule.args[0]):
            source.fail(rule.token, "A rule starts with the name of the output that it decides.")
        heads.setdefault(source.name_of(rule.args[0]), []).append(value_of(source, rule.args[1]))
    return Vocabulary(
        Concept(name, (False, True))
        if isinstance(values[0], bool)
        else Concept(name, tuple(dict.fromkeys(v for v in values if not isinstance(v, bool))))
        for name, values in heads.items()
    )
