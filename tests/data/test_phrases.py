import pytest

from nesy.data.embedding import phrases
from nesy.data.embedding.phrases import read_phrases
from nesy.errors import InputError


def test_blank_lines_and_repeats_go_and_order_stays(write):
    path = write("p.txt", "\ufeffred  beak\r\n\r\n \t\nlong\ttail \rRed Beak\n猫の耳\nlong tail")
    assert read_phrases(path) == ["red beak", "long tail", "猫の耳"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n\n", "holds 0 phrases"),
        ("a\nb\nc\nd", "limit of 3 phrases"),
        ("a\n" + "b" * 201, "Line 2 .* 201 characters"),
        ("red".encode("utf-16"), "not UTF-8"),
        ("red".encode("utf-16-le"), "Line 1 .* control character"),
    ],
)
def test_a_bad_file_is_refused(write, monkeypatch, content, message):
    monkeypatch.setattr(phrases, "MOST_PHRASES", 3)
    with pytest.raises(InputError, match=message):
        read_phrases(write("p.txt", content))
