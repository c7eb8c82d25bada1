"""How soon each input that is past its limit is refused, and with how much memory.

python -m benchmarks.limits [CASE ..] [--seconds 60] [--gigabytes 2]

Each case runs in a fresh process under those caps, and its figures include starting Python. The
exit status is 1 unless every case is refused with a message that states a limit.
"""

import argparse
import json
import os
import struct
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import nesy
from benchmarks.capped import capped, command, cpu_seconds, peak_megabytes


def text(content):
    return lambda path: path.write_text(content() if callable(content) else content)


def hollow(megabytes):
    """A file that is large but takes no room on disk."""

    def make(path):
        path.touch()
        os.truncate(path, megabytes * 10**6)

    return make


def endless(path):
    path.symlink_to("/dev/zero")


def workbook(old, new, *, declared=None):
    """A small workbook with a change to its sheet, which may declare another unpacked size."""

    def make(path):
        import pandas as pd

        pd.DataFrame({"y": [1, 2]}).to_excel(path, index=False)
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in parts.items():
                archive.writestr(name, content.replace(old, new))
            if declared:
                archive.getinfo("xl/worksheets/sheet1.xml").file_size = declared

    return make


def parquet(rows, columns, cell):
    def make(path):
        import numpy as np
        import pyarrow as pa
        import pyarrow.parquet as pq

        column = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), [cell])
        pq.write_table(
            pa.table({f"c{i}": column for i in range(columns)}), path, store_schema=False
        )

    return make


def png(path):
    """The start of a picture of 13,000 x 13,000 pixels."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 13_000, 13_000, 8, 2, 0, 0, 0), b"IDAT"]
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def consulting(path):
    for number in range(1, 102):
        path.with_name(f"p{number}.pl").write_text(f":- consult(p{number + 1}).")
    path.write_text(":- consult(p1).")


def image(name):
    from nesy.data.embedding.photos import decoded

    decoded(name)


def phrases(name):
    from nesy.data.embedding.phrases import read_phrases

    read_phrases(name)


def cnf(name):
    nesy.Circuit.from_cnf(name)


def sdd(name):
    nesy.Circuit.from_sdd(name)


PREDICT, RULES, QUERY = "predict y.rules {}", "rules {}", "query {}"
WIDE = ",".join(f"c{i}" for i in range(1000))
CASES = {
    "table-size": ("t.csv", hollow(4100), PREDICT),
    "table-columns": ("t.csv", text("y" + ",c" * 500_000), PREDICT),
    "table-cells": ("t.csv", text(lambda: f"{WIDE}\n" + ("1," * 999 + "1\n") * 200_001), PREDICT),
    "table-line": ("t.csv", text(lambda: "y\n" + "1," * 10**7), PREDICT),
    "table-cell": ("t.csv", text("y\n" + "x" * 200_000), PREDICT),
    "table-classes": (
        "t.csv",
        text("x,y\n" + "".join(f"{i % 7},c{i % 1500}\n" for i in range(30_000))),
        "fit {} --target y -o m.nesy",
    ),
    "json-size": ("t.json", hollow(1100), PREDICT),
    "json-cells": ("t.json", text(json.dumps([{i % 9000: 1} for i in range(30_000)])), PREDICT),
    "workbook-size": ("t.xlsx", workbook(b"", b"", declared=21 * 10**8), PREDICT),
    "workbook-rows": ("t.xlsx", workbook(b'<row r="3"', b'<row r="99999999999"'), PREDICT),
    "workbook-columns": ("t.xlsx", workbook(b'r="A3"', b'r="XFD3"'), PREDICT),
    "parquet-cells": ("t.parquet", parquet(2 * 10**6, 101, "x"), PREDICT),
    "parquet-size": ("t.parquet", parquet(10**6, 1, "x" * 10**6), PREDICT),
    "rules-size": ("r.rules", hollow(11), RULES),
    "rules-endless": ("r.rules", endless, RULES),
    "rules-nesting": ("r.rules", text(lambda: "y = 1 if " + "(" * 9 * 10**6), RULES),
    "properties-size": ("p.props", hollow(11), "verify y.rules {}"),
    "program-size": ("p.pl", hollow(51), QUERY),
    "program-files": ("p.pl", consulting, QUERY),
    "program-nesting": ("p.pl", text(lambda: "p(" * 10**7), QUERY),
    "program-digits": ("p.pl", text(lambda: f"p({'9' * 10**7})."), QUERY),
    "program-power": ("p.pl", text("p :- _ is 9**(9**9). query(p)."), QUERY),
    "program-term": ("p.pl", text("p(X) :- p(f(X,X)). query(p(a))."), QUERY),
    "program-list": ("p.pl", text("p :- length(_, 1000000000). query(p)."), QUERY),
    "program-findall": (
        "p.pl",
        text("0.5::c(X). p(L) :- findall(X, (between(1,60,X), c(X)), L). query(p(_))."),
        QUERY,
    ),
    "program-calls": ("p.pl", text("p(N) :- M is N+1, p(M). query(p(0))."), QUERY),
    "program-steps": ("p.pl", text("p :- between(1,inf,X), X < 0. query(p)."), QUERY),
    "program-answers": ("p.pl", text("p :- member(a,L), length(L,0). query(p)."), QUERY),
    "program-open-call": ("p.pl", text("p(X) :- p(f(X)). query(p(_))."), QUERY),
    "cnf-size": ("f.cnf", hollow(101), cnf),
    "cnf-variables": ("f.cnf", text("p cnf 9999999999 1\n1 0\n"), cnf),
    "sdd-size": ("f.sdd", hollow(501), sdd),
    "sdd-variables": ("f.sdd", text("sdd 1\nL 0 0 9999999999\n"), sdd),
    "phrases": ("p.txt", text(lambda: "".join(f"p {i}\n" for i in range(10**6))), phrases),
    "image-pixels": ("i.png", png, image),
    "model-size": ("m.nesy", hollow(10_100), RULES),
}


def measure(case):
    name, _, job = CASES[case]
    if isinstance(job, str):
        status, message = command(job.format(name))
    else:
        try:
            job(name)
            status, message = 0, ""
        except nesy.NesyError as error:
            status, message = 2, str(error)
    return cpu_seconds(), peak_megabytes(), status in (2, 3) and "limit" in message, message


if __name__ == "__main__":
    from benchmarks.timing import header, machine, row

    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--gigabytes", type=int, default=2)
    caps = vars(parser.parse_args())
    cases, failures = caps.pop("cases"), 0
    print(machine())
    header("input", "CPU s", "peak MB", "outcome")
    for case in cases:
        with tempfile.TemporaryDirectory() as folder:
            name, make, _ = CASES[case]
            make(Path(folder, name))
            Path(folder, "y.rules").write_text("out = 1 if y > 0.")
            found = capped("benchmarks.limits", case, folder, **caps)
        seconds, megabytes, refused, message = found or (0, 0, False, "it met a cap, or failed")
        failures += not refused
        outcome = "refused" if refused else f"NOT refused: {message[:200]!r}"
        row(case, f"{seconds:.1f}", f"{megabytes:.0f}", outcome)
    sys.exit(min(failures, 1))
