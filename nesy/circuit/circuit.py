"""`Circuit`, the result of knowledge compilation, and the queries that it makes tractable."""

import hashlib
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nesy.base.defaults import COMPILER_GIGABYTES, COMPILER_SECONDS
from nesy.base.files import FilePath
from nesy.base.garbage import uncollected
from nesy.base.limits import Allowance, Limits
from nesy.circuit import circuit_file
from nesy.circuit.dimacs import read_cnf
from nesy.circuit.probs import check_probs, check_width
from nesy.circuit.queries import Queries
from nesy.circuit.sdd_format import read_sdd
from nesy.compilers.arithmetic_circuit import ZERO, ArithmeticCircuit, Compiled, offsets
from nesy.compilers.gates import Problem, lower
from nesy.compilers.isolation import compile_here, compile_limited
from nesy.errors import InputError, listed, suggestion
from nesy.logic.theory import HasTheory, Theory, theory_of, vocabulary_from_json, vocabulary_to_json
from nesy.logic.vocabulary import Value, Vocabulary

Evidence = Mapping[str, Value] | None
Output = str | int | None


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """Formulas over a vocabulary, compiled to d-DNNF so that weighted model counting is one pass.

    `sums` is an arithmetic circuit, and `roots` has its node for each output. It must be
    decomposable (the factors of a product share no concept) and deterministic (no world satisfies
    two terms of a sum), as the compilers ensure. Queries also need it smooth (the terms of a sum
    mention the same concepts), and make it so themselves.

    In every query, `probs` is `[..., vocabulary.width]` and gives independent concepts; without
    it a world's probability is in proportion to its weight. `evidence` maps concepts to values
    that are known, and overrides their probabilities. `output` is one of `outputs` or its position,
    and may be left out where there is only one.

    `weights` are those of a weighted DIMACS file: one for each value of each concept, false
    before true. A world weighs the product of its values' weights, or 1 if there are none.
    """

    vocabulary: Vocabulary
    outputs: tuple[str, ...]
    sums: ArithmeticCircuit
    roots: np.ndarray
    weights: tuple[Fraction, ...] | None = None

    @staticmethod
    def from_theory(
        theory: Theory | HasTheory,
        *,
        seconds: float = COMPILER_SECONDS,
        gigabytes: float = COMPILER_GIGABYTES,
        cache: bool | FilePath = True,
        progress: bool = True,
    ) -> "Circuit":
        """Compile a theory, or the theory of a model.

        The outputs are `y = v` for each value of each of the theory's outputs, each followed by
        `not decided(y)` if the rules can abstain. With none, the one output is `assumptions`.
        Past `seconds` or `gigabytes` this raises `LimitError`. `cache` may name a folder. With
        `progress`, a compilation of more than a few seconds says so on standard error.
        """
        theory = theory_of(theory)
        with Allowance(Limits(seconds, gigabytes), progress=progress) as allowance:
            sums, roots = compile_problem(lower(theory), allowance, cache)
        labels: list[str | None] = [] if theory.outputs else ["assumptions"]
        for output in theory.outputs:
            labels += [f"{output.name} = {value}" for value in output.values]
            labels.append(None if roots[len(labels)] == ZERO else f"not decided({output.name})")
        roots = roots[[label is not None for label in labels]]
        return Circuit(theory.vocabulary + theory.choices, tuple(filter(None, labels)), sums, roots)

    @staticmethod
    def from_cnf(
        path: FilePath,
        *,
        seconds: float = COMPILER_SECONDS,
        gigabytes: float = COMPILER_GIGABYTES,
        cache: bool | FilePath = True,
        progress: bool = True,
    ) -> "Circuit":
        """Compile a DIMACS file, with its weights. Its variable i is the concept `xi`.

        The columns are the variables in order. If the file has a projection (`c p show`, `c ind`),
        they are just the shown ones, and the formula holds if some values of the others satisfy it.
        """
        with uncollected(), Allowance(Limits(seconds, gigabytes), progress=progress) as allowance:
            problem, shown, weights = read_cnf(path, lambda: allowance.check(f"Reading {path}"))
            sums, roots = compile_problem(problem, allowance, cache)
        return Circuit(_numbered(shown), ("formula",), sums, roots, weights)

    @staticmethod
    def from_sdd(path: FilePath, *, variables: int | None = None) -> "Circuit":
        """Read an SDD file. Its variable i is the concept `xi`, in column i - 1.

        The file does not say how many variables there are. Without `variables`, they are those of
        its `.vtree` file beside it or, if there is none, those up to the highest that it uses.
        """
        sums, roots, count = read_sdd(path, variables)
        return Circuit(_numbered(range(1, count + 1)), ("formula",), sums, roots)

    @staticmethod
    def load(path: FilePath) -> "Circuit":
        """Read a file that `save` wrote."""
        with circuit_file.CIRCUIT_FILE.read(path) as (description, arrays):
            vocabulary = vocabulary_from_json(description["vocabulary"])
            vocabulary.require_closed("A circuit")
            sizes = [len(concept.values) for concept in vocabulary]
            sums, roots = circuit_file.from_arrays(arrays, sum(sizes))
            outputs = description["outputs"]
            if not roots.size or [*map(type, outputs)] != [str] * len(roots):
                raise ValueError("its outputs and roots do not match")
            circuit_file.check_products(sums, sizes)
            weights = circuit_file.weights_from_json(description.get("weights"), sums)
            return Circuit(vocabulary, tuple(outputs), sums, roots, weights)

    def save(self, path: FilePath) -> None:
        """Write the circuit. Only a circuit file is replaced, and a failure leaves it whole."""
        description = {
            "vocabulary": vocabulary_to_json(self.vocabulary),
            "outputs": self.outputs,
            "weights": circuit_file.weights_to_json(self.weights),
        }
        arrays = circuit_file.to_arrays(self.sums, self.roots)
        circuit_file.CIRCUIT_FILE.write(path, description, arrays)

    @property
    def edges(self) -> int:
        """The circuit's size. Each multiply-add has two edges."""
        return 2 * len(self.sums.left)

    def model_count(self, output: Output = None, *, evidence: Evidence = None) -> int:
        """Exactly how many worlds satisfy the output and agree with the evidence.

        Each counts once, whatever its weight.
        """
        return self._queries.counts(self._allowed(evidence))[output_index(self, output)]

    def weighted_count(self, output: Output = None, *, evidence: Evidence = None) -> Fraction:
        """The exact weighted model count: the total weight of what `model_count` counts."""
        # Integers add far faster than fractions, and every world has one weight of each concept.
        scaled, scale = [], 1
        for weights in self._weights_by_concept():
            common = math.lcm(*(weight.denominator for weight in weights))
            scaled += [int(weight * common) for weight in weights]
            scale *= common
        allowed = np.where(self._allowed(evidence), np.array(scaled, object), 0)
        return Fraction(self._queries.counts(allowed)[output_index(self, output)], scale)

    def log_probability(
        self, probs: ArrayLike | None = None, *, evidence: Evidence = None
    ) -> np.ndarray:
        """`[..., outputs]`: the logarithm of each output's probability, given the evidence."""
        log_weights, batch = self._log_weights(probs, evidence)
        return self._queries.log_totals(log_weights).reshape(*batch, len(self.outputs))

    def probability(
        self, probs: ArrayLike | None = None, *, evidence: Evidence = None
    ) -> np.ndarray:
        """`[..., outputs]`. Below 1e-308 this gives 0, where `log_probability` stays right."""
        return np.exp(self.log_probability(probs, evidence=evidence))

    def marginals(
        self, probs: ArrayLike | None = None, output: Output = None, *, evidence: Evidence = None
    ) -> np.ndarray:
        """`[..., columns]`: each column's probability, given the output and the evidence."""
        log_weights, batch = self._log_weights(probs, evidence)
        marginals, _ = self._marginals(log_weights, output_index(self, output))
        return marginals[:, ~self._is_false].reshape(*batch, self.vocabulary.width)

    def entropy(
        self, probs: ArrayLike | None = None, output: Output = None, *, evidence: Evidence = None
    ) -> np.ndarray:
        """`[...]`: the entropy of the worlds in nats, given the output and the evidence."""
        log_weights, batch = self._log_weights(probs, evidence)
        marginals, log_totals = self._marginals(log_weights, output_index(self, output))
        expected = (marginals * np.where(marginals > 0, log_weights, 0)).sum(axis=1)
        return np.maximum(log_totals - expected, 0).reshape(batch)[()]

    def most_probable(
        self, probs: ArrayLike | None = None, output: Output = None, *, evidence: Evidence = None
    ) -> dict[str, Any]:
        """The most probable explanation (MPE): the likeliest world, given output and evidence.

        Each concept has a value or, for a batch of `probs`, an array `[...]` of values.
        """
        return self._worlds(probs, output, evidence, (), None)

    def sample(
        self,
        probs: ArrayLike | None = None,
        output: Output = None,
        *,
        count: int = 1,
        seed: int | np.random.Generator | None = None,
        evidence: Evidence = None,
    ) -> dict[str, np.ndarray]:
        """Exact draws given the output and the evidence: `[..., count]` values for each concept."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"count must be a whole number from 1 up, not {count!r}.")
        return self._worlds(probs, output, evidence, (count,), np.random.default_rng(seed))

    @cached_property
    def digest(self) -> str:
        """A fingerprint of everything that the circuit holds."""
        digest = hashlib.sha256(repr((self.vocabulary, self.outputs, self.sums.sum_count)).encode())
        for array in circuit_file.to_arrays(self.sums, self.roots).values():
            digest.update(array.tobytes())
        if self.weights is not None:
            digest.update(repr(circuit_file.weights_to_json(self.weights)).encode())
        return digest.hexdigest()

    def __reduce__(self) -> tuple[Any, ...]:
        return Circuit, (self.vocabulary, self.outputs, self.sums, self.roots, self.weights)

    def __repr__(self) -> str:
        return (
            f"<Circuit: {self.edges:,} edges over {len(self.vocabulary):,} concepts; "
            f"outputs {listed(self.outputs, most=3)}>"
        )

    @cached_property
    def _sizes(self) -> list[int]:
        return [len(concept.values) for concept in self.vocabulary]

    @cached_property
    def _is_false(self) -> np.ndarray:
        """Which weights have no column of their own."""
        return np.array([value is False for c in self.vocabulary for value in c.values], bool)

    @cached_property
    def _queries(self) -> Queries:
        return Queries(self.sums, self.roots, self._sizes)

    def _weights_by_concept(self) -> Iterator[tuple[Fraction, ...]]:
        weights = self.weights or (Fraction(1),) * sum(self._sizes)
        return (weights[start:stop] for start, stop in pairwise(offsets(self._sizes).tolist()))

    @cached_property
    def _log_prior(self) -> np.ndarray:
        """`[weights]`: each concept's weights, normalised."""
        if self.weights is None:
            return -np.log(np.repeat(self._sizes, self._sizes))
        logs = []
        for name, weights in zip(self.vocabulary.names, self._weights_by_concept(), strict=True):
            if min(weights) < 0 or not any(weights):
                raise InputError(
                    f"The weights of {name!r} give no probabilities, since one is negative or all "
                    "are 0. Pass probs, or use weighted_count."
                )
            logs += [_log(weight / sum(weights)) for weight in weights]
        return np.array(logs)

    def _allowed(self, evidence: Evidence) -> np.ndarray:
        """`[weights]`: which values agree with the evidence."""
        return self._fixed(np.zeros((1, sum(self._sizes))), evidence)[0] == 0

    def _log_weights(
        self, probs: ArrayLike | None, evidence: Evidence
    ) -> tuple[np.ndarray, tuple[int, ...]]:
        """`[rows, weights]`, and the batch shape that the rows came in."""
        batch: tuple[int, ...] = ()
        if probs is None:
            log_weights = self._log_prior[None].copy()
        else:
            try:
                array = np.asarray(probs, dtype=np.float64)
            except (TypeError, ValueError, RuntimeError) as error:
                raise InputError(
                    f"The probabilities are not an array of numbers: {error}"
                ) from None
            check_width(array.shape, self.vocabulary, "probabilities")
            batch = array.shape[:-1]
            array = array.reshape(int(np.prod(batch)), self.vocabulary.width)
            check_probs(array, self.vocabulary)
            # A Boolean concept's one column gives both of its weights.
            by_weight = array[:, np.cumsum(~self._is_false) - ~self._is_false]
            with np.errstate(divide="ignore"):
                log_weights = np.where(self._is_false, np.log1p(-by_weight), np.log(by_weight))
        return self._fixed(log_weights, evidence), batch

    def _fixed(self, log_weights: np.ndarray, evidence: Evidence) -> np.ndarray:
        """The same array, made certain of the evidence."""
        starts = offsets(self._sizes)
        for name, value in (evidence or {}).items():
            index = self.vocabulary.index(name)
            log_weights[:, starts[index] : starts[index + 1]] = -np.inf
            log_weights[:, starts[index] + self.vocabulary[name].position(value)] = 0
        return log_weights

    def _marginals(self, log_weights: np.ndarray, output: int) -> tuple[np.ndarray, np.ndarray]:
        log_totals, log_joints = self._queries.log_joints(log_weights, output)
        self._require_possible(log_totals, output)
        return np.exp(np.minimum(log_joints - log_totals[:, None], 0)), log_totals

    def _require_possible(self, log_totals: np.ndarray, output: int) -> None:
        if len(rows := np.flatnonzero(log_totals == -np.inf)):
            cause = (
                "no world satisfies it"
                if self.roots[output] == ZERO
                else f"the evidence and the probabilities of row {rows[0]} rule it out"
            )
            raise InputError(f"Cannot condition on {self.outputs[output]!r}: {cause}.")

    def _worlds(
        self,
        probs: ArrayLike | None,
        output: Output,
        evidence: Evidence,
        each: tuple[int, ...],
        rng: np.random.Generator | None,
    ) -> dict[str, Any]:
        log_weights, batch = self._log_weights(probs, evidence)
        index, draws = output_index(self, output), int(np.prod(each))
        self._require_possible(self._queries.log_totals(log_weights)[:, index], index)
        positions = self._queries.worlds(log_weights, index, draws, rng)
        result = {}
        for concept, chosen in zip(self.vocabulary, positions, strict=True):
            mixed = len(set(map(type, concept.values))) > 1
            values = np.array(concept.values, object if mixed else None)[chosen]
            result[concept.name] = values.reshape(batch + each) if batch + each else values.item()
        return result


def output_index(circuit: Circuit, output: Output) -> int:
    if output is None and len(circuit.outputs) == 1:
        return 0
    if isinstance(output, str) and circuit.outputs.count(output) == 1:
        return circuit.outputs.index(output)
    if isinstance(output, int | np.integer) and 0 <= output < len(circuit.outputs):
        return operator.index(output)
    raise InputError(
        f"Name one of the circuit's {len(circuit.outputs)} outputs, or give its position, in "
        f"place of output={output!r}. {suggestion(output, circuit.outputs)}"
    )


def model_counts(circuit: Circuit) -> dict[str, int]:
    """The `model_count` of every output, in one pass."""
    counts = circuit._queries.counts(np.ones(sum(circuit._sizes), bool))
    return dict(zip(circuit.outputs, counts, strict=True))


def _numbered(numbers: Iterable[int]) -> Vocabulary:
    return Vocabulary({f"x{number}": bool for number in numbers})


def _log(share: Fraction) -> float:
    """A weight may be far too small for a float."""
    if share > 1e-300:
        return math.log(share)
    return math.log(share.numerator) - math.log(share.denominator) if share else -math.inf


def compile_problem(problem: Problem, allowance: Allowance, cache: bool | FilePath) -> Compiled:
    """Compile within the limits. Only what is not small is worth caching."""
    if not cache:
        return compile_here(problem) or compile_limited(problem, allowance)
    folder = None if cache is True else cache
    entry = circuit_file.CacheEntry(problem, folder, lambda: allowance.check("Compiling"))
    if (compiled := entry.read() or compile_here(problem)) is None:
        compiled = compile_limited(problem, allowance)
        entry.write(*compiled)
    return compiled
