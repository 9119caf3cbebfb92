"""Values reach programs as their exact text, as judged by real shells."""

import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.shell_cases import AWKWARD, CASES, SHELLS

from benchyard.agent.rules.quoting import fill, plain_words, quote
from benchyard.text.shell.script import ShellScript

TEXT = st.lists(st.sampled_from([*AWKWARD, *" \t$`(E="]) | st.characters(codec="utf-8", min_codepoint=1), max_size=4)
VALUES = TEXT.map("".join)
SEEDED = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def render(template, *values):
    return ShellScript(template.split("§")).render(values)


def outputs(shell, scripts):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    prelude = "set -u; v=V; unset u; p() { printf '<%s>' \"$@\"; }\n"
    script = prelude + "".join(f"{script}\nprintf '\\0'\n" for script in scripts)
    result = subprocess.run([*SHELLS[shell], "-c", script], capture_output=True, stdin=subprocess.DEVNULL, timeout=60)
    assert result.stderr == b""
    return result.stdout.decode(errors="replace").split("\0")[:-1]


def check(shell, cases, values):
    scripts, expected = [], []
    for template, output in cases:
        script, placeholders = ShellScript(template.split("§")), template.count("§")
        for value in values:
            scripts += [
                script.render([value] * placeholders),
                fill(script.render(["\0x\0"] * placeholders), {"x": value}),
            ]
            expected += [output.replace("§", value)] * 2
    for script, got, wanted in zip(scripts, outputs(shell, scripts), expected, strict=True):
        assert got == wanted, script


@pytest.mark.parametrize(("shell", "case"), [(shell, case) for shell in SHELLS for case in CASES[shell]], ids=repr)
def test_awkward_values_arrive_exactly_whether_known_early_or_late(shell, case):
    check(shell, [case], AWKWARD)


@pytest.mark.parametrize("shell", SHELLS)
@settings(SEEDED, max_examples=12)
@given(data=st.data(), values=st.lists(VALUES, min_size=2, max_size=3))
def test_any_value_arrives_exactly_in_any_sequence_of_contexts(shell, data, values):
    cases = data.draw(st.lists(st.sampled_from(CASES[shell]), min_size=1, max_size=3))
    check(shell, [("\n".join(script for script, _ in cases), "".join(output for _, output in cases))], values)


@pytest.mark.parametrize(
    ("template", "value", "expected"),
    [
        ("gzip -§", "6", "gzip -6"),
        ("echo {1..§} 100%", "4", "echo {1..4} 100%"),
        ("echo $((§ + 1))", "4", "echo $((4 + 1))"),
        ("echo $((a-§))", "-4", "echo $((a- -4))"),
        ("echo ${v:§}", "-4", "echo ${v: -4}"),
        ("echo §", "if", "echo if"),
        ("A=1 § x", "time", "A=1 'time' x"),
        ("true; §", "a=b", "true; 'a=b'"),
        ("echo §", "", "echo ''"),
        ("echo §", (), "echo "),
        ("echo §#a", (), "echo ''#a"),
        ("echo §", ("a b", "", "c"), "echo 'a b' '' c"),
        ('echo "§"', ("a b", "c"), 'echo "a b c"'),
        ("cat <<'EOF'\n$a §\nEOF", "$b\nc\n", "cat <<'EOF'\n$a $b\nc\n\nEOF"),
        ("cd \0run.dir\0; cat §", "\0run.dir\0/a b", "cd \0run.dir\0; cat \0run.dir:b\0'/a b'"),
    ],
)
def test_the_rendered_script_stays_readable(template, value, expected):
    assert render(template, value) == expected


@pytest.mark.parametrize(
    ("template", "message"),
    [
        *[(t, "whole number") for t in ["echo $((§))", "((§))", "echo ${a[§]}", "a[§]=1", "[[ '§' -eq 1 ]]"]],
        ("cat <<§", "delimiter"),
        ("cat <<'a b'\n§\na b", "cannot delimit"),
        ("echo ${§}", "variable's name"),
        ("§=1 prog", "name a variable"),
        ("echo \"${u:-'§'}\"", "disagree"),
        ("echo '§", "closing '"),
        ("echo $(echo §", "never closed"),
        pytest.param("$(" * 3000 + "§", "too deeply", id="deep"),
    ],
)
def test_what_cannot_be_exact_is_refused(template, message):
    with pytest.raises(ValueError, match=message):
        render(template, "a b")


def test_a_late_list_is_several_words_only_where_it_stands_bare():
    script = render('p § "§" \0hosts\0', "\0hosts\0", "\0hosts\0")
    assert outputs("bash", [fill(script, {"hosts": ["a b", "c"]})]) == ["<a b><c><a b c><a><b><c>"]


def test_a_late_value_in_arithmetic_must_be_a_number():
    script = render("echo $((§ + 1))", "\0run.port\0")
    assert fill(script, {"run.port": "80"}) == "echo $((80 + 1))"
    with pytest.raises(ValueError, match="whole number"):
        fill(script, {"run.port": "a"})


@pytest.mark.parametrize(
    "script",
    ["", "a; b", "a\nb", "a *", "a $v", 'a "$v"', "a >f", "A=1 a", "a #", "a ~", "a {b,c}", "time a", "'cd' a", "a '"],
)
def test_a_script_that_needs_a_shell_has_no_plain_words(script):
    assert plain_words(script) is None


def test_no_builtin_or_keyword_of_bash_is_taken_for_a_program():
    names = outputs("bash", ["compgen -b -k"])[0].split()
    assert [name for name in names if plain_words(name)] == []


def test_values_do_not_decide_whether_a_shell_is_used():
    for value in AWKWARD:
        assert plain_words(render("\nprog § \\\n '§' a\"§\"\n", *[value] * 3)) == ["prog", value, value, "a" + value]
    for program in ["time", "a=b", "my prog"]:
        assert plain_words(render("§ 1", program)) == [program, "1"]


@settings(SEEDED, max_examples=25)
@given(st.lists(VALUES | VALUES.map(quote) | VALUES.map('"{}"'.format), min_size=8, max_size=16))
def test_plain_words_are_the_words_that_bash_sees(arguments):
    scripts = [script for argument in arguments if plain_words(script := f"p a {argument} b")]
    assert outputs("bash", scripts) == ["".join(f"<{word}>" for word in plain_words(s)[1:]) for s in scripts]
