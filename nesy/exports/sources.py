"""Python definitions as text that runs without nesy, so that an export has the very same code."""

import ast
import inspect
from collections.abc import Iterable
from importlib import import_module


def source_of(module: str, names: Iterable[str]) -> str:
    """The module's definitions of these names, after all that they use."""
    imports: dict[str, None] = {}
    definitions: dict[str, None] = {}
    _copy(module, set(names), imports, definitions)
    return "\n\n\n".join(["\n".join(sorted(imports)), *definitions])


def _copy(
    module: str, wanted: set[str], imports: dict[str, None], definitions: dict[str, None]
) -> None:
    lines = inspect.getsource(import_module(module)).splitlines()
    statements, kept = ast.parse("\n".join(lines)).body, set[int]()
    while more := {i for i, x in enumerate(statements) if _defined(x) & wanted} - kept:
        kept |= more
        used = (x for i in more for x in ast.walk(statements[i]) if isinstance(x, ast.Name))
        wanted |= {x.id for x in used}
    for place, statement in enumerate(statements):
        if place in kept:
            start = min(x.lineno for x in [statement, *getattr(statement, "decorator_list", [])])
            definitions["\n".join(lines[start - 1 : statement.end_lineno])] = None
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [x for x in statement.names if (x.asname or x.name) in wanted]
            origin = getattr(statement, "module", "")
            if statement.names and origin.startswith("nesy."):
                _copy(origin, {x.name for x in statement.names}, imports, definitions)
            elif statement.names:
                imports[ast.unparse(statement)] = None


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        return {x.id for target in targets for x in ast.walk(target) if isinstance(x, ast.Name)}
    return set()
