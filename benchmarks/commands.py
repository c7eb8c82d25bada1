"""Whole commands, from the start of Python to its exit, beside Python importing torch.

python -m benchmarks.commands [FOLDER]    FOLDER holds adult, as for benchmarks.tables
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.public_tables import adult
from benchmarks.timing import header, machine, row

# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
assert done.returncode == 0 or done.stdout, done.stderr
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
EMBED = "import nesy, sys; print(nesy.embed(images=sys.argv[1:]).shape)"


def cost(*arguments, runs=1, **variables):
    """The median seconds, and the most megabytes."""
    command = [sys.executable, "-S", "-c", MEASURE, sys.executable, *map(str, arguments)]
    printed = [subprocess.check_output(command, env=os.environ | variables) for _ in range(runs)]
    seconds, kilobytes = zip(*(map(float, line.split()) for line in printed), strict=True)
    return statistics.median(seconds), max(kilobytes) / 1000


def photos(folder, count):
    """JPEGs of 12 megapixels, all different."""
    from PIL import Image

    random = np.random.default_rng(0)
    for index in range(count):
        small = Image.fromarray(random.integers(256, size=(30, 40, 3), dtype=np.uint8))
        small.resize((4000, 3000)).save(path := folder / f"{index}.jpg")
        yield path


def main():
    print(machine())
    header("command", "s", "times importing torch", "peak MB")
    peer, _ = cost("-c", "import torch", runs=5)

    def show(name, *arguments, **options):
        seconds, megabytes = cost(*arguments, **options)
        row(name, f"{seconds:.2f}", f"{seconds / peer:.2f}", f"{megabytes:.0f}")

    for words in ("--help", "query rules/alarm.pl", "verify rules/loan.rules verify/loan.props"):
        show(f"`nesy {words}`", "-m", "nesy", *words.split(), runs=7)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if sys.argv[1:]:
            X, y = adult(Path(sys.argv[1]))
            X.assign(income=y).to_csv(table := folder / "adult.csv", index=False)
            fit = "-m", "nesy", "fit", table, "--target", "income", "-o", folder / "adult.nesy"
            show("`nesy fit` on adult, compiling the search", *fit, NUMBA_CACHE_DIR=name)
            show("`nesy fit` on adult, after that", *fit, NUMBA_CACHE_DIR=name)
        paths = list(photos(folder, 81))
        cost("-c", EMBED, paths.pop())  # Downloads the backbone.
        home = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
        for some in (paths[:16], paths[16:]):
            title = f"`nesy.embed` on {len(some)} photos of 12 megapixels"
            show(title, "-c", EMBED, *some, XDG_CACHE_HOME=name, HF_HOME=home)


if __name__ == "__main__":
    main()
