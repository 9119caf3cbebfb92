"""A conf.xml becomes a sweep over its quantities."""

import itertools
import os
import sys
from pathlib import Path

import pytest
from support.import_samples import CONF
from support.importing import SAVED_AS, imported, planned, refused, run_here

import benchyard

SIMULATOR = """
import os, sys
mix = sys.argv[2]
assert open("conf.xml").read().startswith("<?xml") and os.path.exists(f"exp_{mix}.xml")
os.makedirs("csv", exist_ok=True)
open(f"csv/REQTASK_ntier_{mix}.csv", "w").write("" if "small_0" in mix else mix)
"""


def test_a_range_has_both_ends_and_a_number_is_one_value(bench):
    found = planned("paasage", bench.write(CONF, "conf.xml"))
    assert found == [{"a1_small": a, "b2_large": b, "vm_2xl": 12} for a, b in itertools.product([0, 1], [9, 10, 11])]
    text, notes = imported("paasage", "conf.xml")
    assert "leave a service with no instance" in notes and "must have them: xml_gen_execo.py, " in notes
    assert len(benchyard.load(bench.write(text.replace("# where:", "where:"))).plan()) == 3


@pytest.mark.slow
def test_the_campaign_uploads_simulates_and_keeps_a_csv_or_fails(bench, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    folder = "it's [a] ${{ b }}"
    bench.write("import sys; open(f'exp_{sys.argv[2]}.xml', 'w')", f"{folder}/xml_gen_execo.py")
    bench.write(SIMULATOR, f"{folder}/run_all_execo.py")
    os.mkdir("demo")
    text = imported("paasage", bench.write(CONF.replace("9-11", "9"), f"{folder}/my conf.xml"))[0]
    empty, full = run_here(bench, text, set={"demo": str(bench.folder / "demo")})
    assert (empty["status"], full["status"]) == ("failed", "passed")
    assert bench.output(full, "requests.csv") == "a1.small_1_b2.large_9_2xl_12_"


def test_paths_are_relative_to_where_the_campaign_is_written(bench):
    os.mkdir("elsewhere")
    imported("paasage", bench.write(CONF, "conf.xml"), "-o", "elsewhere/c.yaml")
    assert len(benchyard.load("elsewhere/c.yaml").plan()) == 6


def test_a_repeated_type_is_one_parameter_and_types_that_look_alike_are_two(bench):
    source = bench.write(CONF.replace("b2.large", "a1.small").replace("2xl", "a1-small"), "conf.xml")
    assert planned("paasage", source) == [{"a1_small": n, "a1_small_2": 12} for n in (9, 10, 11)]
    assert "conf.xml:8: a1.small is on line 5 too" in imported("paasage", source)[1]


TYPED_AS = {
    "letter case": lambda text: text.replace("<instance type", "<Instance TYPE").encode(),
    "spaces": lambda text: text.replace('"9-11"', "' 09 \u2013 11 '").encode(),
    "comments": lambda text: text.replace(
        "<services>", '<services><!-- <instance type="x" quantity="1"/> -->'
    ).encode(),
    "latin-1": lambda text: (
        text.replace("'1.0'", "'1.0' encoding='ISO-8859-1'").replace("north", "\xe9").encode("cp1252")
    ),
}


@pytest.mark.parametrize("form", [*SAVED_AS, *TYPED_AS])
def test_other_ways_to_keep_the_file_give_the_same_campaign(bench, form):
    expected = imported("paasage", source := bench.write(CONF, "conf.xml"))[0]
    source.write_bytes((SAVED_AS | TYPED_AS)[form](CONF))
    assert imported("paasage", source)[0] == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("9-11", "11-9", "8: the quantity 11-9 runs backwards"),
        ("9-11", "9,11", '8: "9,11" is not a quantity'),
        ("9-11", "-1", '8: "-1" is not a quantity'),
        ('quantity="12"', "", "9: this instance has no quantity"),
        ("2xl", "$(touch made)", '9: "$(touch made)" cannot be a type'),
        ("</dbService>", "", "11:3: this is not well-formed XML: mismatched tag"),
        ("nTierApplication", 'a [<!ENTITY b "c">]', "2: entities are not expanded"),
        ("9-11", "1-999999999", " this gives more than the limit of 2,000,000 points"),
        (CONF, "<services/>", " there is nothing to sweep"),
        (CONF, "", "1:1: this is not well-formed XML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named_with_its_line(bench, old, new, message):
    bench.write(CONF.replace(old, new, 1), "conf.xml")
    assert refused("paasage", "conf.xml").startswith(f"conf.xml:{message}")
