"""Deep formulas compile, from any thread or process. A crash would end it, so each has a script."""

import subprocess
import sys

import pytest

START = """
import multiprocessing, threading, nesy

def check(count):
    names = [f"x{i}" for i in range(count)]
    text = " ".join(f"y = {i % 2} if {name}." for i, name in enumerate(names))
    theory = nesy.parse_theory(text, dict.fromkeys(names, bool))
    circuit = nesy.Circuit.from_theory(theory, cache=False)
    # Rule i decides when it is the first to hold, whatever the later concepts are.
    expected = sum(2 ** (count - 1 - i) for i in range(0, count, 2))
    print(circuit.model_count("y = 0") == expected, flush=True)

def both():
    check(200)  # In this process.
    check(600)  # In a child.
"""
CALLERS = {
    "small stacks": """
threading.stack_size(2**18)
check(200), check(499)
assert threading.stack_size() == 2**18
""",
    "several threads": """
threads = [threading.Thread(target=check, args=[200]) for _ in range(2)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
""",
    "a thread that outlives the main one": """
threading.Thread(target=lambda: (threading.main_thread().join(), both())).start()
""",
    "a daemon process": """
worker = multiprocessing.get_context("fork").Process(target=both, daemon=True)
worker.start(), worker.join()
""",
    "very deep": """
names = [f"x{i}" for i in range(6000)]
text = f"assume ({' or '.join(names)}) xor ({' and '.join(names)})."
circuit = nesy.Circuit.from_theory(nesy.parse_theory(text, dict.fromkeys(names, bool)), cache=False)
print(circuit.model_count() == 2**6000 - 2), check(2000)
""",
}


@pytest.mark.parametrize("caller", CALLERS)
def test_a_long_rulebook_compiles(caller):
    line = [sys.executable, "-c", START + CALLERS[caller]]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.count("True"), done.stderr) == (0, 2, "")
