"""A wrong campaign is refused before anything runs, with its place and what to do."""

import os
import re

import pytest
from support.planning import refusal

import benchyard


@pytest.mark.parametrize(
    ("text", "line", "wrong", "right"),
    [
        ("repaet: 5", 2, "repaet", "repeat"),
        ("Timeout: 5s", 2, "Timeout", "timeout"),
        ("tasks:\n  a:\n    rnu: x", 4, "rnu", "run"),
        ("tasks:\n  build:\n  use:\n    needs: [biuld]", 5, "biuld", "build"),
        ("params:\n  n: {form: 1, to: 2}", 3, "form", "from"),
        ("params:\n  n:\n    case: {a: }", 4, "case", "cases"),
        ("params:\n  n: {from: 1, to: 9, count: 2, scale: lgo}", 3, "lgo", "log"),
        ("metrics:\n  m: {regexp: x}", 3, "regexp", "regex"),
        ("metrics:\n  m: {regex: x, better: low}", 3, "low", "lower"),
        ("metrics:\n  m: {expr: 1 / wall}", 3, "wall", "wall_s"),
        ("resources: {cpu: 1}", 2, "cpu", "cpus"),
        ("overrides:\n  - when: false\n    timout: 1s", 4, "timout", "timeout"),
        ("params: {size: 1}\noverrides:\n  - when: false\n    setup: echo ${{ szie }}", 5, "szie", "size"),
        ("params: {size: 1}\nsetup: |\n  true\n  echo ${{ sizes }}", 5, "sizes", "size"),
        ("params: {size: 1}\nwhere: siz > 0", 3, "siz", "size"),
        ("params: {size: 1}\nvars: {unused: '${{ sise }}'}", 3, "sise", "size"),
        ("env: {A: '${{ run.sed }}'}", 2, "run.sed", "run.seed"),
        ("site: locla", 2, "locla", "local"),
        ("inputs: [c.yml]", 2, "c.yml", "c.yaml"),
    ],
)
def test_an_unknown_word_is_refused_with_its_line_and_the_nearest_word(bench, text, line, wrong, right):
    pattern = rf'c\.yaml:{line}:.* unknown [a-z ]+ "{wrong}"\. Did you mean "{right}"\?'
    assert re.match(pattern, refusal(bench, f"run: x\n{text}"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("params: {a: 1}\nparams: {b: 1}", '"params" already stands on line 2'),
        ("tasks:\n  a:\n  a:", '"a" already stands on line 3'),
        ("params:\n  n:", "has no value"),
        ("params: {n: []}", "has no value"),
        ("params: {n:1}", "Put a space after the colon"),
        ("resources: {cpus:1}", "Put a space after the colon"),
        ("params: {status: 1}", 'the name "status" is taken'),
        ("params: {run: 1}", 'the name "run" is taken'),
        ("params: {block-size: 1}", 'as in "block_size"'),
        ("params: {'a, b': [[1, 2], [3]]}", "rows with 2 values each"),
        ("params: {n: 1, k: {cases: {x: {n: 2}}}}", '"n" is given twice'),
        ("params: {n: {from: 9, to: 1}}", "Check the sign of `step`"),
        ("params: {n: {from: 0, to: 8, times: 2}}", "never leads from 0 to 8"),
        ("params: {n: {from: 0, to: 8, count: 2, scale: log}}", "cannot reach or cross zero"),
        ("params: {n: {glob: '*.none'}}", "no file matches"),
        ("params: {n: 1}\nvars: {n: 2}", "is the name of a parameter already"),
        ("vars: {a: '${{ b }}', b: '${{ a }}'}", "defined in a circle"),
        ("setup: [echo, ${{ n }}]", "a placeholder needs quotes"),
        ("env: {A: ${{ n }}}", "a placeholder needs quotes"),
        ("setup: echo ${{ n }", "is not closed with }}"),
        ("where: run.repeat > 1", "before run.repeat is known"),
        ("host_setup: ls ${{ run.dir }}", "before run.dir is known"),
        ("setup: echo ${{ run.port + 1 }}", "known only on the host"),
        ("params: {n: [1, 0]}\nsetup: echo ${{ 1 / n }}", "The point is n=0"),
        ("overrides: [{repeat: 2}]", "needs `when"),
        ("overrides: [{when: true, params: {n: 1}}]", "an override cannot change it"),
        ("repeat: 1.5", "expected a whole number"),
        ("timeout: soon", "is not a duration"),
        ("resources: {memory: 4}", "Give it a unit"),
        ("metrics: {m: '(a'}", "is not a regular expression"),
        ("metrics: {m: '([[:digit:]]+)'}", "have no [:digit:]"),
        ('metrics: {m: "(\\d+)"}', "in single quotes"),
        ("metrics: {m: {unit: s}}", "exactly one of regex, json, column and expr"),
        ("metrics: {m: {column: t}}", "Name the CSV file"),
        ("metrics: {m: {json: 'a..b'}}", "not a JMESPath expression"),
        ("templates: {../x: c.yaml}", "inside run.dir"),
        ("templates: {x: absent}", "cannot read"),
        ("include: c.yaml", "includes itself"),
        ("tasks: {a: {needs: b}, b: {needs: a}}", "tasks wait for each other"),
        ("tasks: {a: {params: {n: 1}}, b: {needs: a, params: {n: 2}}}", "has no point with n=2"),
        ("tasks: {a: {repeat: 2}, b: {needs: a, run: 'ls ${{ needs.a.dir }}'}}", "Use needs.a.dirs"),
        ("env:\n\tA: b", "Indent with spaces"),
        ("repeat:\xa05\nseed: 1", "no-break space"),
        ("setup: [ -f x ] && make", 'goes under "key: |"'),
        ("setup:\n  - make clean\n  - make", "one program and its arguments"),
        ("setup: 'echo", "Close the quote"),
        ("setup: !include x", "YAML tags"),
        ("inputs: *.c", "Quote text that begins with *"),
        ("---\nrun: y", "a second YAML document"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_advice(bench, text, message):
    found = refusal(bench, f"run: x\n{text}")
    assert re.match(r"c\.yaml:[2-4]:", found)
    assert message in found


def test_a_mistake_in_an_included_file_or_a_template_is_placed_there(bench):
    bench.write("run: x\nrepaet: 1", "base.yaml")
    bench.write("one\n${{ nothing }}", "job.in")
    assert refusal(bench, "include: base.yaml").startswith("base.yaml:2:1: ")
    assert refusal(bench, "run: x\ntemplates: {job: job.in}").startswith("job.in:2: ")


def test_a_mistake_in_keyword_arguments_is_placed_by_its_keys(bench):
    with pytest.raises(benchyard.InputError, match=r'^Campaign.tasks.a.rnu: unknown key "rnu". Did you mean "run"'):
        benchyard.Campaign(tasks={"a": {"rnu": "x"}})


def test_a_mistake_in_the_last_point_exits_2_with_nothing_run_or_written(bench):
    bench.write("params: {n: [1, 0]}\nrun: touch ran ${{ 1 // n }}")
    done = bench.cli("run", "c.yaml", status=2)
    assert "c.yaml:2:" in done.stderr
    assert not done.stdout
    assert [path.name for path in bench.folder.iterdir()] == ["c.yaml"]


def chain(first, link, length):
    return f"vars:\n  v0: {first}\n" + "".join(f"  v{at + 1}: {link(at)}\n" for at in range(length))


TOO_LARGE = {
    "file": lambda: "#" * (5 << 20),
    "nesting": lambda: "vars: " + "[" * 100_000,
    "aliases": lambda: chain("&a0 [x, x]", lambda at: f"&a{at + 1} [{f'*a{at}, ' * 9}]", 20),
    "range": lambda: "params: {n: {from: 1, to: 1e18}}",
    "small step": lambda: "params: {n: {from: 0, to: 1, step: 1e-18}}",
    "small factor": lambda: "params: {n: {from: 1, to: 1e20, times: 1.0000000001}}",
    "product": lambda: "params:\n" + "".join(f"  p{at}: [1, 2]\n" for at in range(100)),
    "parameters": lambda: "params:\n" + "".join(f"  p{at}: 1\n" for at in range(20_000)),
    "tasks": lambda: "tasks:\n" + "".join(f"  t{at}:\n" for at in range(20_000)),
    "runs": lambda: "params: {n: {from: 1, to: 1000000}}\nrepeat: 1000",
    "text": lambda: chain("xx", lambda at: f"${{{{ v{at} }}}}" * 9, 25) + "env: {A: '${{ v25 }}'}",
    "lists": lambda: chain("[x, x]", lambda at: [f"${{{{ v{at} }}}}"] * 9, 25) + "setup: echo ${{ v25 }}",
    "lists of long text": lambda: (
        chain("x" * 90_000, lambda at: [f"${{{{ v{at} }}}}"] * 9, 5) + "setup: echo ${{ v5 }}"
    ),
    "vars": lambda: chain("x", lambda at: f"${{{{ v{at} }}}}", 2000),
    "command": lambda: "setup: " + "x" * 200_000,
    "placeholders": lambda: "setup: " + "${{ 1 }}" * 1001,
    "placeholder": lambda: "setup: ${{ " + "\\'" * 500_000,
    "pattern": lambda: "pass_patterns: " + "(a|b)" * 100_000,
    "repetition": lambda: "pass_patterns: a{99999999999999999999}",
}


@pytest.mark.timeout(10)
@pytest.mark.parametrize("kind", TOO_LARGE)
def test_a_campaign_past_a_limit_is_refused_at_once(bench, kind):
    assert re.search("limit|more than|at most|too large|within", refusal(bench, "run: x\n" + TOO_LARGE[kind]()))


def test_a_name_that_the_locale_cannot_spell_is_refused(bench):
    bench.write("name: café\nrun: x")
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "Set PYTHONUTF8=1" in bench.cli("plan", "c.yaml", status=2, env=ascii_only).stderr
