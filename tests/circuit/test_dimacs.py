import pytest

import nesy


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("p cnf 3 2\n1 -2 0\n2 3 0\n", 4),
        ("c title\n\np  cnf 3  2 \nc note\n1\n -2 0 2\nc within\n\t3\n0", 4),
        ("\ufeffC title\r\nP CNF 3 2\r\n+1 -2 0 c why\r\n2 3 0\r\n", 4),
        ("p cnf 3 2\n1 -2 0\n2 3 0\n%\n0\n\n", 4),
        ("p cnf 3 2\n1 -2 0\n2 3 0\n0\n", 4),
        ("p cnf 3 2\n1 -2 0\n2 3\n", 4),
        ("p cnf 70 1\n2 0\n", 2**69),
        ("p cnf 3 0\n", 8),
        ("p cnf 0 0\n", 1),
        ("p cnf 2 2\n1 0\n-1 0\n", 0),
        ("p cnf 2 2\n1 2 0\n0\n", 0),
        ("p cnf 2 3\n1 -1 0\n2 2 0\n2 0\n", 2),
    ],
)
def test_files_as_they_come(write, text, count):
    assert nesy.Circuit.from_cnf(write("f.cnf", text)).model_count() == count


def test_column_i_is_variable_i_plus_one(write):
    circuit = nesy.Circuit.from_cnf(write("f.cnf", "p cnf 3 2\n-1 0\n3 0\n"))
    assert circuit.probability([0.1, 0.2, 0.3])[0] == pytest.approx(0.27)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: .*no header"),
        ("c x\n1 2 0\n", "line 2: expected the header"),
        ("p dnf 2 1\n1 2 0\n", "line 1: expected the header"),
        ("p cnf -2 1\n1 2 0\n", "line 1: expected the header"),
        ("p cnf 2 1\n\n1 x 0\n", "line 3: .*'x' is not one"),
        ("p cnf 2 1\n1 2.0 0\n", "line 2: .*'2.0' is not one"),
        ("p cnf 2 1\n1 -3 0\n", "line 2: variable 3 is past"),
        ("p cnf 2 2\n1 2 0\n", "line 1: the header promises 2 clauses, but the file holds 1"),
        ("p cnf 2 1\n1 0\n2 0\n", "line 1: the header promises 1 clauses, but the file holds 2"),
        ("p cnf 20 1\n1 -1", "line 2: the last clause .*cut short"),
        ("p cnf 2 1\n1 2 0\np cnf 2 1\n", "line 3"),
        ("p cnf 9999999999 0\n", "line 1: .*limit"),
    ],
)
def test_a_malformed_file_gets_its_line(write, text, message):
    with pytest.raises(nesy.InputError, match=message):
        nesy.Circuit.from_cnf(write("f.cnf", text))
