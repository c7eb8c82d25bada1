"""The kernels' tests on a GPU and then, if they pass, the benchmark beside KLay.

python -m benchmarks.gpu [FOLDER] [other options of benchmarks.evaluation]
"""

import subprocess
import sys
from pathlib import Path

import torch

from benchmarks import evaluation

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This torch sees no CUDA device.")
    tests = [sys.executable, "-m", "pytest", "tests/kernels"]
    if status := subprocess.call(tests, cwd=Path(__file__).parents[1]):
        sys.exit(status)
    evaluation.main(["--batches", "128", "4096", "--device", "cuda", "--compile", *sys.argv[1:]])
