"""Timing a training step, and saying what it ran on."""

import platform
import statistics
import time
from pathlib import Path

import torch


def step_of(module, x, *, rows=None):
    """A forward and backward pass, on `rows` rows at a time. It returns the last result."""
    parts = [part.clone().requires_grad_() for part in x.split(rows or len(x))]

    def step():
        for part in parts:
            part.grad = None
            result = module(part)
            result.sum().backward()
        return result

    return step


def seconds_for(step, device="cpu", *, budget=1.0):
    """The median time of a step that is warm. One of over 5 seconds is taken just once."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    repeats, times = 20 if device == "cuda" else 1, []
    while sum(times) * repeats < budget or (len(times) < 3 and sum(times) < 5):
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            step()
        wait()
        times.append((time.perf_counter() - start) / repeats)
    return statistics.median(times)


def machine(device="cpu"):
    name = torch.cuda.get_device_name() if device == "cuda" else platform.processor()
    if not name and (info := Path("/proc/cpuinfo")).exists():
        lines = [line for line in info.read_text().splitlines() if line.startswith("model name")]
        name = lines[0].split(":")[1].strip() if lines else platform.machine()
    return f"{name}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
