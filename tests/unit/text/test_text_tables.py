"""The one reader of encodings and tables."""

import pytest

from benchyard import InputError
from benchyard.text.encoding import read_text
from benchyard.text.tables import find_header, lines_of, read_rows


def table(text, *names):
    header = find_header(lines_of(text), "t", dict.fromkeys(names, ()))
    rows = [cells for _, cells in read_rows(lines_of(text), header)]
    return [[cells[header.found[name]] for name in names] for cells in rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_short_file_with_one_accented_letter_is_read_rightly(encoding):
    for letter in "éèüßñµ°€œÅçø":
        for text in (f"a\n{letter}\n", f"tool,n\ncaf{letter},1\n", f"n;x\n1;{letter}t\n"):
            assert read_text(text.replace("\n", "\r\n").encode(encoding), "t") == text


@pytest.mark.parametrize("data", [b"a\nb\0", "\na".encode("utf-16-le"), "\na".encode("utf-16")[:-1]])
def test_bytes_that_are_not_text_are_refused_at_their_line(data):
    with pytest.raises(InputError, match="t:2: this is not UTF-8 text"):
        read_text(data, "t")


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,x\n2,y",
        "sep=;\nb;a\nx;1\n;\ny;2\n",
        "Results for a and b\n\nA\tB\n1\tx\nA\tB\n2\ty\n",
        "a   b\n1   x\n 2\ty\n",
        "| a | b |\n|---|:--|\n| 1 | x |\n| 2 | y |\n",
        '# a,b\n1,x\n# gone,"\n"2" , "y"\n',
        '# a,b\nnote,a,b\n"one\n# two",1,x\n5" disk,2,y\n',
    ],
)
def test_a_table_is_the_same_however_it_was_saved(text):
    assert table(text, "a", "b") == [["1", "x"], ["2", "y"]]


def test_names_that_differ_only_in_letter_case_are_two_columns():
    assert table("N,n\n1,2\n", "n", "N") == [["2", "1"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,b\n1,"x\n2,y\n', "t:2: a quote opens on this row and never closes"),
        ('a,b\n1,"x\n2,y\n3,"z\n', "t:2: cannot read this row"),
        ("a,b,A\n1,2,3\n", 't:1: two columns are named "a"'),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        table(text, "a", "b")
