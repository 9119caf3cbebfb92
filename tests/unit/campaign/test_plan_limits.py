"""A campaign that is too large to plan is refused before it is expanded, and no message prints a huge value."""

import pytest
from support.planning import points, refusal

from benchyard import SiteError

LONG = "x" * 99_000
MANY = "params:\n  n: {from: 1, to: 100000}\n"
MILLION = "params:\n  n: {from: 1, to: 1000000}\n"


def constants(count):
    return "".join(f"  p{number}: 1\n" for number in range(count))


TOO_LARGE = {
    "long value": (f"{MANY}  v: {LONG}\nrun: x", "past the limit of 512 MiB"),
    "long case": (f"params:\n  v: {{cases: {{? {LONG} : {{n: {{from: 1, to: 99999}}}}}}}}\nrun: x", "of 512 MiB"),
    "parameters": (f"{MILLION}{constants(900)}run: x", "come to 901,000,000, past the limit of 30,000,000"),
    "two tasks": (f"{MILLION}{constants(19)}run: x\ntasks: {{a: , b: }}", "come to 40,000,000"),
    "long var": (f"{MANY}vars: {{v: {LONG}}}\nrun: echo ${{{{ v }}}}", "past the limit of 2 GiB"),
    "computed var": (MANY + "vars:\n  v: ${{ 'x' * 99000 + str(n) }}\nrun: echo ${{ len(v) }}", "limit of 2 GiB"),
    "long where": (f"{MILLION}where: n in {list(range(200))}\nrun: x", "characters of expressions are past"),
    "long placeholder": (f"{MANY}run: x ${{{{ n in {list(range(1000))} }}}}", "characters of expressions are past"),
    "words": (MANY + "run: " + " ".join(f"w{at}${{{{ n }}}}" for at in range(500)), "5,000,000 words beyond"),
}


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_campaign_past_a_limit_is_refused_with_that_limit(bench, case):
    text, message = TOO_LARGE[case]
    assert message in refusal(bench, text)


@pytest.mark.parametrize(
    "text",
    [
        "params: {v: HUGE}\nrun: x\ntimeout: ${{ v }}",
        "params: {v: HUGE}\nrun: x ${{ int(v) }}",
        "params: {v: {glob: HUGE}}\nrun: x",
        "run: x\ninputs: HUGE",
        "run: x\nparams_file: HUGE",
        "run: x\ninclude: HUGE",
        "run: *HUGE",
        "run: x\ntasks: {a: {params: {v: 1}}, b: {needs: a, params: {v: HUGE}}}",
    ],
)
def test_an_error_does_not_print_a_huge_value(bench, text):
    message = refusal(bench, text.replace("HUGE", "x" * 200_000))
    assert message.startswith("c.yaml:")
    assert len(message) < 1500


def test_a_long_message_keeps_its_start_and_its_advice():
    message = str(SiteError("node1: " + "line\n" * 50_000 + "Try again."))
    assert message.startswith("node1: line")
    assert message.endswith("Try again.")
    assert len(message) < 4000


def test_a_warning_does_not_print_a_huge_value(bench, caplog):
    points(bench, f"params: {{v: [{LONG}, {LONG}]}}\nrun: x")
    assert "given more than once" in caplog.text
    assert len(caplog.text) < 500


@pytest.mark.parametrize("where", ["s != 'gone'", "site.name == 'local'", "kept"])
@pytest.mark.parametrize("site", ["${{ s }}", "${{ s if s == 'local' else 1 / 0 }}"])
def test_a_point_that_where_drops_need_not_name_a_site(bench, site, where):
    text = f"params: {{s: [gone, local]}}\nvars:\n  kept: ${{{{ s == 'local' }}}}\nsite: {site}\nwhere: {where}\nrun: x"
    assert points(bench, text) == [{"s": "local"}]


def test_a_point_that_where_keeps_must_name_a_site_and_each_is_offered_once(bench):
    text = "params: {s: [local, gone], n: [1, 2]}\nsite: ${{ s }}\nwhere: n == 2\nrun: x"
    assert refusal(bench, text).endswith('unknown site "gone". Choose from: local.\nThe point is s=gone n=2.')
