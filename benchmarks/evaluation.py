"""A forward and backward pass of `CircuitLayer`, beside KLay on the same SDD files.

python -m benchmarks.evaluation FOLDER [--batches 1 128 4096] [--device cuda] [--plot FILE]
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import klay
import torch

import nesy
from benchmarks import generated
from benchmarks.timing import header, machine, row, seconds_for, step_of

MOST_COMPILED_LAYERS = 100
"""Past this depth, torch.compile takes too long over KLay to be worth the wait."""
KLAY_CELLS = 2 * 10**8
"""KLay keeps every edge of every row. On a CPU it is given at most this many at a time."""


def klay_module(path, semiring, device, *, compiled=False):
    circuit = klay.Circuit()
    circuit.add_sdd_from_file(str(path))
    return circuit.to_torch_module(semiring, compile=compiled).to(device)


def graphed(step):
    """The step as a CUDA graph."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda: (graph.replay(), step)  # The step holds the graph's inputs.


def capturable(module):
    """KLay copies two constants from the host in each call, which no CUDA graph can hold."""

    def run(x):
        constants = [x.new_full((len(x), 1), value) for value in (module.zero, module.one)]
        literals = torch.stack([x, module.negate(x, 0)], dim=-1).flatten(-2)
        return module.layers(torch.cat([*constants, literals], dim=-1).mT).mT

    return run


def working(makers, *, warm):
    """The steps that can be made and run."""
    steps = {}
    for name, make in makers.items():
        try:
            step = make()
            for _ in range(3 if warm else 0):
                step()
            steps[name] = step
        except RuntimeError as error:
            print(f"{name} failed: {str(error).splitlines()[0]}", file=sys.stderr)
    return steps


def check(layer, peer, probs):
    """No time counts unless values and gradients agree with KLay's in float64."""
    ours, theirs = probs[:4].clone().requires_grad_(), probs[:4].double().requires_grad_()
    found, expected = layer(ours), peer(theirs.log())
    (found.sum() + expected.sum()).backward()
    torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(ours.grad.double(), theirs.grad, rtol=1e-4, atol=1e-4)


def measure(path, options):
    device, circuit = options.device, nesy.Circuit.from_sdd(path)
    layer = nesy.nn.CircuitLayer(circuit, backend=options.backend)
    log, real = (klay_module(path, semiring, device) for semiring in ("log", "real"))
    rows = max(1, KLAY_CELLS // circuit.edges) * (1 if device == "cpu" else 4)
    for batch in options.batches:
        torch.manual_seed(0)
        probs = 0.05 + 0.9 * torch.rand(batch, circuit.vocabulary.width, device=device)
        check(layer, log, probs)
        ours = partial(step_of, layer, probs)
        makers = {"nesy": ours, "log": partial(step_of, log, probs.log(), rows=rows)}
        if device == "cuda":
            plain = partial(step_of, capturable(log), probs.log(), rows=rows)
            makers["nesy CUDA graph"] = lambda make=ours: graphed(make())
            makers["log CUDA graph"] = lambda make=plain: graphed(make())
        if options.compile and batch <= rows and len(log.layers) <= MOST_COMPILED_LAYERS:
            torch.compiler.reset()
            compiled = klay_module(path, "log", device, compiled=True)
            makers["log torch.compile"] = partial(step_of, compiled, probs.log())
        if batch == 128:
            makers["real"] = partial(step_of, real, probs, rows=rows)
        steps = working(makers, warm=device == "cuda" or circuit.edges * batch < 10**8)
        times = dict(zip(steps, seconds_for(list(steps.values()), device), strict=True))
        mine, peer = (
            min((name for name in times if name.startswith(side)), key=times.get)
            for side in ("nesy", "log")
        )
        ratio = times[peer] / times[mine]
        cells = [f"{times[n] * 1e3:.4g} {n.partition(' ')[2]}".strip() for n in (mine, peer)]
        linear = ["", ""]
        if "real" in times:
            linear = [f"{times['real'] / times[mine]:.3g}", int((real(probs) == 0).sum())]
        row(path.stem, f"{circuit.edges:,}", batch, *cells, f"{ratio:.3g}", *linear)
        yield {"name": path.stem, "edges": circuit.edges, "batch": batch, "ratio": ratio}


def plot(results, title, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 4), layout="constrained")
    for name in dict.fromkeys(result["name"] for result in results):
        own = [result for result in results if result["name"] == name]
        label = f"{name} ({own[0]['edges']:,} edges)"
        axes.plot([r["batch"] for r in own], [r["ratio"] for r in own], marker="o", label=label)
    batches = sorted({result["batch"] for result in results})
    axes.set(xscale="log", yscale="log", xlabel="batch", ylabel="times faster than KLay (log)")
    axes.set_xticks(batches, map(str, batches))
    axes.set_yticks(ticks := [1, 2, 5, 10, 20, 50, 100, 200, 500], map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.set_title(f"Forward and backward: {title}", fontsize=10, loc="left")
    figure.legend(loc="outside right center", fontsize=8, frameon=False)
    figure.savefig(path, dpi=110)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="a folder of .sdd files")
    parser.add_argument("--batches", type=int, nargs="+", default=[128])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--compile", action="store_true", help="also try torch.compile on KLay")
    parser.add_argument("--small", action="store_true", help="leave the generated circuits out")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args(arguments)
    paths = (
        sorted(options.folder.glob("*.sdd"), key=lambda p: p.stat().st_size)
        if options.folder
        else []
    )
    if not paths and (options.folder or options.small):
        parser.error("there is no .sdd file to time")
    print(machine(options.device))
    header(
        *("circuit", "edges", "batch", "nesy, ms", "KLay log, ms", "ratio"),
        *("ratio to KLay real", "rows that real underflows"),
    )
    with tempfile.TemporaryDirectory() as folder:
        for make in [] if options.small else [generated.checksum, generated.grid]:
            paths.append(make(Path(folder, f"{make.__name__}.sdd")))
        results = [result for path in paths for result in measure(path, options)]
    header("batch", "geometric mean of the ratios to KLay log", "least")
    for batch in options.batches:
        ratios = [result["ratio"] for result in results if result["batch"] == batch]
        row(batch, f"{statistics.geometric_mean(ratios):.3g}", f"{min(ratios):.3g}")
    if options.plot:
        plot(results, machine(options.device), options.plot)


if __name__ == "__main__":
    main()
