"""Charts as pictures."""

import altair
import pytest

from benchyard.analysis.charts import pictures
from benchyard.errors import InputError

BARS = altair.Chart({"values": [{"a": "<x&y>", "b": 2}]}).mark_bar().encode(x="a:N", y="b:Q")


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.b.PDF", b"%PDF"), ("a.svg", b"<svg")])
def test_the_suffix_chooses_the_format(name, start):
    assert pictures.render(BARS, name).startswith(start)


def test_a_picture_is_in_our_theme_and_its_text_stays_text():
    svg = pictures.render(BARS, "a.svg").decode()
    assert pictures.COLOURS[0] in svg
    assert "&lt;x&amp;y&gt;" in svg


def test_another_suffix_is_refused():
    with pytest.raises(InputError, match=r"\.png, \.svg or \.pdf"):
        pictures.render(BARS, "a.jpg")
