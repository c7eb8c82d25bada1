import importlib.util
from dataclasses import replace

import pytest


@pytest.fixture(autouse=True)
def _quicker_interpreter(request, monkeypatch):
    """Spares Triton's interpreter work that has no effect, and is most of its time.

    It patches its language again in each call of a device function, and tests every integer
    operation for an overflow that it reports only when debugging.
    """
    uses_triton = "triton" in request.node.name or request.path.name == "test_gpu.py"
    if not uses_triton or importlib.util.find_spec("triton") is None:
        return
    from triton.runtime import interpreter

    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, {}

    def patch_once(function):
        if function.__module__ not in patched:
            patched[function.__module__] = patch(function)
        return patched[function.__module__]

    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(
        interpreter.GridExecutor, "__call__", lambda *a, **k: patched.clear() or launch(*a, **k)
    )
