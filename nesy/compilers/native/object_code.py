"""Machine code for this processor: where it is kept, and how it is loaded."""

import hashlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding

from nesy.base.files import cache_folder, write_atomically
from nesy.errors import InputError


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
    """The first of the files that is there and undamaged."""
    for path in paths:
        with suppress(OSError):
            whole = path.read_bytes()
            if hashlib.sha256(whole[32:]).digest() == whole[:32]:
                names, _, content = whole[32:].partition(b"\n")
                return ObjectCode(content, names.decode().split())
    return None


def paths_for(package: Path) -> list[Path]:
    """Where the code of a package's kernels may be kept, much as Numba's own cache would be."""
    host = f"{sys.platform} {binding.get_process_triple()} {llvmlite.__version__}"
    digest = hashlib.sha256(host.encode())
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
