import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nesy

LOANS = Path(__file__).parents[2] / "examples/loans.csv"
RULES = """
loan = refused if income <= 2890 and job not in {employed, retired}.
loan = refused if late_payments > 2.
loan = granted otherwise.
"""


@pytest.fixture
def loans():
    return pd.read_csv(LOANS)


@pytest.fixture
def fitted(command, write, tmp_path):
    """`nesy fit` with written rules, which is quick, and gives the model's path."""

    def fitted(*options, table=LOANS):
        path, rules = tmp_path / "loans.nesy", write("loans.rules", RULES)
        arguments = "--target", "loan", "--rules", rules, "--no-learn", "-o", path
        assert command("fit", table, *arguments, *options)[0] == 0
        return path

    return fitted


@pytest.fixture
def report(tmp_path):
    """Writes a report, and gives its figures and the words on its page."""

    def report(model, table, **options):
        written = nesy.write_report(model, table, tmp_path / "report.html", **options)
        page = written.path.read_text(encoding="utf-8")
        body = re.sub(r"<script>.*", "", page.partition("<body>")[2], flags=re.DOTALL)
        return written.figures, " ".join(html.unescape(re.sub("<[^>]*>", "", body)).split())

    return report


@pytest.fixture
def weather():
    """Rows for the saved concept models, which read u and v."""
    rng = np.random.default_rng(0)
    u, is_up = rng.normal(size=120).round(2), rng.random(120) < 0.5
    columns = {"u": u, "v": np.where(is_up, "up", "down"), "hot": u > 0}
    columns["sky"] = np.where(is_up, "sun", "rain")
    return pd.DataFrame(columns | {"y": np.where((u > 0) & is_up, "swim", "stay")})
