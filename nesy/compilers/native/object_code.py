"""Machine code for this processor: how it is made, kept and loaded."""

import hashlib
import os
import pickle
import stat
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from nesy.base.files import cache_folder, write_atomically
from nesy.errors import InputError

_LONGEST_CLAIM = 60
_CHILD = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from nesy.compilers.native.object_code import serve; serve()"
)


class ObjectCode(NamedTuple):
    """An object file, and the names of its functions."""

    content: bytes
    names: list[str]

    def store(self, paths: Sequence[Path]) -> None:
        """Write to the first of the paths that allows it, if any does."""
        body = " ".join(self.names).encode() + b"\n" + self.content
        for path in paths:
            with suppress(InputError, OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(path, hashlib.sha256(body).digest() + body)
                return

    def load(self) -> tuple[Any, list[int]]:
        """What keeps the code in memory, and the address of each function."""
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target_machine())
        engine.add_object_file(binding.ObjectFileRef.from_data(self.content))
        engine.finalize_object()
        return engine, [engine.get_function_address(name) for name in self.names]


def stored(paths: Sequence[Path]) -> ObjectCode | None:
    """The first of the files that is undamaged, and that no stranger could have written."""
    for path in paths:
        with suppress(OSError):
            whole = path.read_bytes()
            if _is_trusted(path) and hashlib.sha256(whole[32:]).digest() == whole[:32]:
                names, _, content = whole[32:].partition(b"\n")
                return ObjectCode(content, names.decode().split())
    return None


def _is_trusted(path: Path) -> bool:
    if sys.platform == "win32":  # There the folders are the user's own, and have no such modes.
        return True
    status = path.stat()
    is_own = status.st_uid in (os.geteuid(), Path(__file__).stat().st_uid)
    return is_own and not status.st_mode & stat.S_IWOTH


def is_being_built(paths: Sequence[Path]) -> bool:
    return _is_held(_claim_for(paths))


def _claim_for(paths: Sequence[Path]) -> Path:
    return paths[0 if os.access(paths[0].parent, os.W_OK) else -1].with_suffix(".claim")


def built(arguments: tuple[Any, ...], paths: Sequence[Path]) -> ObjectCode | None:
    """The stored code, or else what a child makes by `jit.translate`. None if that fails.

    Should this process end first, the child still stores the code. A file names it meanwhile, so
    that other processes can wait for it.
    """
    claim = _claim_for(paths)
    while _is_held(claim) and not stored(paths):
        time.sleep(0.1)
    if code := stored(paths):
        return code
    job = pickle.dumps(sys.path) + pickle.dumps((arguments, paths, claim))
    with suppress(OSError, subprocess.CalledProcessError):
        command = [sys.executable, "-P", "-c", _CHILD]
        # In a session of its own, it is spared the Ctrl-C that is meant for this process.
        output = subprocess.check_output(
            command, input=job, stderr=subprocess.DEVNULL, start_new_session=True
        )
        return pickle.loads(output)
    return None


def _is_held(claim: Path) -> bool:
    import psutil

    with suppress(OSError, ValueError):
        age = time.time() - claim.stat().st_mtime
        return 0 <= age < _LONGEST_CLAIM and psutil.pid_exists(int(claim.read_text()))
    return False


def serve() -> None:
    """The child: stores the code, and writes it out in case that has failed."""
    arguments, paths, claim = pickle.load(sys.stdin.buffer)
    with suppress(OSError):
        claim.parent.mkdir(parents=True, exist_ok=True)
        claim.write_text(str(os.getpid()))
    try:
        from nesy.compilers.native import jit

        code = ObjectCode(*jit.standalone(jit.translate(*arguments), target_machine()))
        code.store(paths)
    finally:
        with suppress(OSError):
            claim.unlink()
    pickle.dump(code, sys.stdout.buffer)


def paths_for(package: Path, layout: str) -> list[Path]:
    """Where the code of a package's kernels may be kept, much as Numba's own cache would be.

    `layout` describes how this process calls them, which the files may have stopped saying.
    """
    host = f"{sys.platform} {binding.get_process_triple()} {llvmlite.__version__}"
    digest = hashlib.sha256(f"{host} {layout}".encode())
    for path in (*sorted(package.glob("*.py")), *sorted(Path(__file__).parent.glob("*.py"))):
        digest.update(path.read_bytes())
    folders = [os.environ.get("NUMBA_CACHE_DIR") or package / "__pycache__", cache_folder()]
    return [Path(folder, f"{digest.hexdigest()}.kernels") for folder in folders]


def target_machine() -> Any:
    """For any processor of this architecture, since the kernels gain nothing from vector units."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    # The relocation models are those that Numba gives LLVM's JIT.
    reloc = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(opt=2, reloc=reloc, codemodel="jitdefault", jit=True)
