"""Grounding plainly or symbolically, whichever takes far fewer steps.

Plain grounding runs first, so a small program is ground as it is written. As its steps mount, it
pauses for symbolic grounding to try with a share of them. Steps are counted, so this is repeatable.
"""

from collections.abc import Callable
from typing import Generic, TypeVar

from nesy.base.limits import Allowance, OverLimitError
from nesy.errors import InputError, NesyError
from nesy.programs.database import Database
from nesy.programs.derivations import StepsError
from nesy.programs.grounder import Grounder
from nesy.programs.symbolic.grounder import SymbolicGrounder, UnsuitedError
from nesy.programs.symbolic.values import LinearForm, Parameter
from nesy.programs.terms import Term
from nesy.programs.unification import UndecidedError

Result = TypeVar("Result")

_SMALL = 10_000
"""The plain steps before the first symbolic try, and that try's own. Each gets four times more."""
_SHARE = 4
"""A symbolic step takes about as long as this many plain ones."""
_MEDIUM = 300_000
"""Symbolic grounding can give a network an input in a derivation that holds in no world, though
no such tensor exists. So up to this many steps, it waits until plain grounding has met its inputs.
"""


class _FoundError(Exception):
    pass


def ground(
    database: Database,
    job: Callable[[Grounder], Result],
    steps: int,
    allowance: Allowance,
    *,
    prefers_plain: bool = False,
) -> Result:
    """What `job` makes with a grounder. It may be run several times, and be cut short."""
    symbolic, tries = _SymbolicTries(database, job, allowance), 0

    def on_pause(plain: Grounder) -> None:
        nonlocal tries
        own = _SMALL * 4**tries
        due = own * (_SHARE if symbolic.has_merged else 4 * _SHARE) if tries else own
        if plain.spent >= due and plain.has_choices and not prefers_plain:
            tries += 1
            symbolic.run(own)
        if symbolic.found and (symbolic.inputs <= plain.inputs or plain.spent >= _MEDIUM):
            raise _FoundError

    try:
        return job(Grounder(database, steps, allowance, on_pause))
    except _FoundError:
        return symbolic.found[0]
    except StepsError as error:
        failure = StepsError(str(error))  # A new one holds no frames, so the tables are freed.
    symbolic.run(min(steps, _SMALL))
    if symbolic.has_merged and steps // _SHARE > _SMALL:
        symbolic.run(steps // _SHARE)
    if symbolic.found:
        return symbolic.found[0]
    raise symbolic.error or failure


class _SymbolicTries(Generic[Result]):
    def __init__(
        self, database: Database, job: Callable[[Grounder], Result], allowance: Allowance
    ) -> None:
        self._database, self._job, self._allowance = database, job, allowance
        self._inspected: set[Parameter] = set()
        self._is_over = False
        self.found: list[Result] = []
        self.inputs: set[tuple[Term, Term]] = set()
        self.has_merged = False
        self.error: InputError | None = None

    def run(self, steps: int) -> None:
        while not self._is_over and steps > 0:
            grounder = SymbolicGrounder(self._database, steps, self._allowance, self._inspected)
            try:
                self.found.append(self._job(grounder))
                self.inputs = grounder.doubtful_inputs
            except UndecidedError as error:
                if type(error.term) is LinearForm and error.term.parameters:
                    self._inspected.update(error.term.parameters)
                    steps -= grounder.spent // 2
                    continue
            except StepsError:
                self.has_merged |= grounder.algebra.has_symbols
                return
            except OverLimitError:
                raise
            except InputError as error:
                self.error = type(error)(str(error))
            except (NesyError, UnsuitedError, RecursionError):
                pass
            self._is_over = True
