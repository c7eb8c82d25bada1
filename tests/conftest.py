import atexit
import gc
import os
import signal
import warnings
from contextlib import suppress
from itertools import product
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell makes a job in the background ignore Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has a core. More threads would only spin against the other workers'. NumPy's BLAS
    # reads this as it loads, so nothing above may import NumPy or torch.
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # For the few tests that ask for threads.
    # Freeing every object takes seconds, while the controller waits. Handlers run last in, first
    # out, so those that stop the tests' servers come before this.
    atexit.register(os._exit, 0)


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    """Prepares a process that will run tests, which xdist's controller does not."""
    if session.config.pluginmanager.has_plugin("dsession"):
        return (yield)
    # Libraries and tests stay to the end, so scanning them for cycles is wasted.
    gc.disable()
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(200_000)
        gc.enable()


def _compile_rule_search():
    import nesy

    with warnings.catch_warnings(action="ignore"):
        nesy.RuleClassifier().fit([[0], [1]] * 5, [0, 1] * 5)


def _compile_cpu_kernels():
    from nesy.kernels import tiles

    for lanes, double in product((16, 4, 1), (False, True)):
        tiles.worker(lanes, double)


def _compile_search_kernels():
    from nesy.compilers.decision_dnnf import KERNELS

    KERNELS.prepare()


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop():
    """Fills Numba's cache, a part in each worker. Otherwise all would compile the same at once."""
    jobs = {"gw0": [_compile_search_kernels, _compile_rule_search], "gw1": [_compile_cpu_kernels]}
    for job in jobs.get(os.environ.get("PYTEST_XDIST_WORKER"), []):
        with suppress(Exception):  # The tests that need the code will report a fault in it.
            job()


def pytest_unconfigure():
    gc.unfreeze()  # Triton reports frozen objects as leaks when Python exits.


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    import torch

    # Few tests write there, and making a `tmp_path` lists all the earlier ones.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / f"cache-{uuid4()}"))
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_available():
        torch.cuda.manual_seed_all(0)


@pytest.fixture
def brief_search(monkeypatch):
    """For tests that need some rules for an easy table, and are not about how those are found."""
    monkeypatch.setattr("nesy.training.decision_lists.relaxation._STEPS", 3)
    monkeypatch.setattr("nesy.training.decision_lists.search._MOST_MOVES", 500)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `nesy` in this process, and gives its exit status, output and errors."""
    from nesy.cli.commands import main

    def command(*arguments):
        monkeypatch.setattr("sys.argv", ["nesy", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return command
