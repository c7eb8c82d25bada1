"""`Program`: a ProbLog program, and the questions that need no network."""

import gc
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nesy.base.defaults import COMPILER_GIGABYTES, COMPILER_SECONDS
from nesy.base.files import FilePath, read_text
from nesy.base.limits import Limits
from nesy.base.source import Place
from nesy.errors import InputError
from nesy.logic.theory import Theory
from nesy.logic.vocabulary import World
from nesy.programs.database import MOST_MEGABYTES, Database, File
from nesy.programs.derivations import TabledAnswer
from nesy.programs.ground_formula import GroundFormula
from nesy.programs.grounder import STEPS, Grounder
from nesy.programs.inference import Inference
from nesy.programs.questions import Goals, goals_of, ground_evidence, ground_queries
from nesy.programs.task import Task
from nesy.programs.terms import Term
from nesy.programs.theories import in_order, vocabulary_for


@dataclass(frozen=True)
class LikeliestWorld:
    """A value for each of the `choices`, the truth of the `queries` there, and its probability."""

    choices: World
    queries: Mapping[str, bool]
    log_probability: float

    @property
    def probability(self) -> float:
        return math.exp(self.log_probability)


class Program:
    """A ProbLog program, which may declare networks as DeepProbLog does.

    Grounding stops with `LimitError` after `steps`, and each compilation after `seconds` or
    `gigabytes`. Files that a text consults are looked for from the current folder.
    """

    def __init__(
        self,
        text: str,
        *,
        steps: int = STEPS,
        seconds: float = COMPILER_SECONDS,
        gigabytes: float = COMPILER_GIGABYTES,
    ) -> None:
        if not isinstance(text, str) or (text.endswith(".pl") and "\n" not in text):
            raise InputError("Program takes a program's text. Open a file with Program.from_file.")
        self._open([File("the program", text, {})], Path(), None, steps, Limits(seconds, gigabytes))

    @staticmethod
    def from_file(
        path: FilePath,
        *,
        steps: int = STEPS,
        seconds: float = COMPILER_SECONDS,
        gigabytes: float = COMPILER_GIGABYTES,
    ) -> "Program":
        file = File(str(path), read_text(path, most_megabytes=MOST_MEGABYTES), {})
        limits, path = Limits(seconds, gigabytes), Path(path)
        return Program.__new__(Program)._open([file], path.parent, path, steps, limits)

    def _open(
        self, files: list[File], folder: Path | None, path: Path | None, steps: int, limits: Limits
    ) -> "Program":
        if not isinstance(steps, int) or steps < 1:
            raise InputError(f"The limit steps must be a whole number from 1 up, not {steps!r}.")
        self.steps, self.limits = steps, limits
        with _uncollected():
            self.database = Database(files, folder, path)
        return self

    def query(
        self, goals: Goals | None = None, *, evidence: Mapping[str, bool] | None = None
    ) -> dict[str, float]:
        """The probability of each instance of the goals, or of the program's own queries.

        All are given the program's evidence, and `evidence` such as `{"calls(mary)": True}`.
        """
        with _uncollected():
            answers, inference = self._asked(goals, evidence)
            if not answers and goals is None:
                raise InputError(
                    f"{self.database.source.name} has no query. Add 'query(GOAL).', or give one."
                )
            gates = [inference.formula.gate(answer) for answer in answers.values()]
            return dict(zip(answers, inference.marginals(gates), strict=True))

    def most_probable(
        self, goals: Goals | None = None, *, evidence: Mapping[str, bool] | None = None
    ) -> LikeliestWorld:
        """The likeliest values (MPE), given the evidence, of all choices it or the goals reach."""
        with _uncollected():
            answers, inference = self._asked(goals, evidence)
            if not answers and not inference.observations:
                raise InputError(f"{self.database.source.name} has no query and no evidence.")
            for answer in answers.values():
                inference.formula.gate(answer)
            world, log_probability = inference.most_probable()
            choices, there = in_order(world, self.database), GroundFormula(world=world)
            concepts = zip(vocabulary_for(choices, self.database, ()), choices, strict=True)
            return LikeliestWorld(
                {c.name: c.values[choice.possible.index(world[choice])] for c, choice in concepts},
                {name: there.gate(answer) == there.gates.true for name, answer in answers.items()},
                log_probability,
            )

    def theory(self, goals: Goals | None = None) -> Theory:
        """Rules from the choices to the goals, with the evidence as assumptions.

        A ground goal is a Boolean output, and a variable of a goal is an output with its values.
        With no goals, each instance of the program's own queries is a Boolean output.
        """
        task = self._own if goals is None else task_for(self, goals)
        with _uncollected():
            return task.theory

    def decide(self, concepts: World) -> World:
        """The truth of each of the program's queries, given a value for each choice."""
        return self.theory().decide(concepts)

    @cached_property
    def _own(self) -> Task:
        return task_for(self, None)

    def _asked(
        self, goals: Goals | None, evidence: Mapping[str, bool] | None
    ) -> tuple[dict[str, TabledAnswer], Inference]:
        grounder = Grounder(self.database, self.steps)
        asked = None if goals is None else goals_of(goals)
        answers, observations = ground_queries(grounder, asked), ground_evidence(grounder, evidence)
        return answers, Inference(GroundFormula(), observations, self.limits)

    def __reduce__(self) -> tuple[object, ...]:
        return program_of, (self.database.files, self.steps, self.limits)

    def __str__(self) -> str:
        main, *others = self.database.files
        return "\n".join(
            [main.text.rstrip(), *(f"\n% {f.name}\n{f.text.rstrip()}" for f in others)]
        )

    def __repr__(self) -> str:
        return f"<Program {self.database.source.name}: {len(self.database.predicates)} predicates>"


def program_of(files: list[File], steps: int, limits: Limits) -> Program:
    """A program from its own texts, which reads nothing from disk."""
    return Program.__new__(Program)._open(files, None, None, steps, limits)


def has_networks(program: Program) -> bool:
    return any(clause.is_neural for clause in program.database.disjunctions)


def own_task(program: Program) -> Task:
    """The task of its own queries, which is grounded only once."""
    return program._own


def task_for(
    program: Program, goals: Goals | None, atoms: Sequence[tuple[Term, Place]] = ()
) -> Task:
    """`atoms` are asked after the goals. With no goals, the program's own queries are asked."""
    with _uncollected():
        asked = None if goals is None else [*goals_of(goals), *atoms]
        return Task(program.database, asked, program.steps, program.limits)


@contextmanager
def _uncollected() -> Iterator[None]:
    """Grounding makes millions of lasting objects, and scanning them takes 17 to 35% longer."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
