"""From a campaign file to its points, and what their commands get."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.planning import outputs, points, refusal

import benchyard
from benchyard.campaign import document
from benchyard.text.quantities import duration


def values(bench, entry):
    return [point["n"] for point in points(bench, f"run: x\nparams:\n  n: {entry}")]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("4", [4]),
        ("[1, 2, 4]", [1, 2, 4]),
        ("[[-O2, -g], [], -O0]", [["-O2", "-g"], [], "-O0"]),
        ("{from: 1, to: 3}", [1, 2, 3]),
        ("{from: 08, to: 10}", ["08", "09", 10]),
        ("{from: 1, to: 9, step: 4}", [1, 5, 9]),
        ("{from: 1, to: 8, step: 4}", [1, 5]),
        ("{from: 2, to: -2, step: -2}", [2, 0, -2]),
        ("{from: 0.1, to: 0.3, step: 0.1}", [0.1, 0.2, 0.3]),
        ("{from: 1e3, to: 3e3, step: 1e3}", [1000, 2000, 3000]),
        ("{from: 0e99999999999999999999, to: 1}", [0, 1]),
        ("{from: 1, to: 1000, times: 10}", [1, 10, 100, 1000]),
        ("{from: 8, to: 0.5, times: 0.25}", [8, 2, 0.5]),
        ("{from: 1, to: 2, times: 1.41421356237}", [1, 1.41421356237, 1.99999999999125]),
        ("{from: 1, to: 4, times: 1.5, integer: true}", [1, 2, 3]),
        ("{from: 1152921504606846976, to: 3e18, times: 2}", [2**60, 2**61]),
        ("{from: 0, to: 1, count: 5}", [0, 0.25, 0.5, 0.75, 1]),
        ("{from: 1, to: 1000, count: 4, scale: log}", [1, 10, 100, 1000]),
        ("{from: 1, to: 4, count: 8, scale: log, integer: true}", [1, 2, 3, 4]),
        (
            "[010, 008, 1.1, 1.10, no, 2024-01-05, 12:00:00]",
            ["010", "008", 1.1, "1.10", "no", "2024-01-05", "12:00:00"],
        ),
        ("[5e-4, 1.0e-5, 12e34567, 0x1F, 1_000, null]", ["5e-4", "1.0e-5", "12e34567", "0x1F", "1_000", "null"]),
        ("[true, 'true ', '7', '']", [True, "true ", "7", ""]),
    ],
)
def test_an_entry_gives_its_values(bench, entry, expected):
    assert json.dumps(values(bench, entry)) == json.dumps(expected)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ("{a: [1, 2], b: [x, y]}", "a=1 b=x, a=1 b=y, a=2 b=x, a=2 b=y"),
        ("[{a: [1, 2]}, {a: 3, b: x}, {a: 1}]", "a=1, a=2, a=3 b=x"),
        ("{'a, b': [[1, 8], [2, 4]], c: [x, y]}", "a=1 b=8 c=x, a=1 b=8 c=y, a=2 b=4 c=x, a=2 b=4 c=y"),
        ("{a: {cases: {p: {n: [1, 2]}, q: , r: {b: {cases: {s: {n: 3}}}}}}}", "a=p n=1, a=p n=2, a=q, a=r n=3 b=s"),
        ("{<<: {a: 1, b: 2}, b: 3}", "a=1 b=3"),
    ],
)
def test_entries_combine_with_the_last_varying_fastest(bench, params, expected):
    found = points(bench, f"run: x\nparams: {params}")
    assert ", ".join(" ".join(f"{name}={value}" for name, value in point.items()) for point in found) == expected


def test_a_repeated_value_counts_once_with_a_warning(bench, caplog):
    assert values(bench, "[1, 2, '1', 1.0]") == [1, 2, 1.0]
    assert "c.yaml:3:3: n=1 is given more than once" in caplog.text


def test_a_glob_gives_sorted_paths_relative_to_the_file(bench):
    for name in ("b.txt", "a b.txt", "deep/c.txt", "d.csv"):
        bench.write("", f"sub/data/{name}")
    path = bench.write("run: x\nparams: {file: {glob: 'data/**/*.txt'}}", "sub/c.yaml")
    found = [point["params"]["file"] for point in benchyard.load(path).plan()]
    assert found == ["data/a b.txt", "data/b.txt", "data/deep/c.txt"]


def test_recorded_execo_sweeps_give_the_same_points_in_the_same_order(bench, shared_data):
    def translate(factors):
        return {
            name: {"cases": {key: translate(below) for key, below in levels.items()}}
            if isinstance(levels, dict)
            else levels
            for name, levels in factors.items()
        }

    recorded = json.loads((shared_data / "execo/execo_sweeps.json").read_text())
    for sweep in (sweep for sweep in recorded["sweep"] if not sweep["quirk"]):
        expected = list({json.dumps(point): point for point in sweep["combinations"]}.values())
        plan = benchyard.Campaign(run="x", params=translate(sweep["parameters"])).plan()
        assert [point["params"] for point in plan] == expected, sweep["name"]


@pytest.mark.parametrize(("kind", "integer"), [("geom", "false"), ("igeom", "true")])
def test_log_ranges_agree_with_execo(bench, shared_data, kind, integer):
    for case in json.loads((shared_data / "execo/execo_sweeps.json").read_text())[kind]:
        first, last, count = case["args"]
        if count:
            found = values(bench, f"{{from: {first}, to: {last}, count: {count}, scale: log, integer: {integer}}}")
            # execo sorts whole numbers, even those of a falling range.
            assert (sorted(found) if kind == "igeom" else found) == pytest.approx(list(dict.fromkeys(case["result"])))


def test_commands_get_values_as_they_were_spelt_and_never_expanded(bench):
    written = ["010", "1.10", "no", "5e-4", "30:00", "app +blas", "1+1", "${{ n }}", "$HOME", "../" + "x" * 300]
    listed = "".join(f"\n    - {value}" for value in written)
    assert outputs(bench, "run: printf %s ${{ n }}\nparams:\n  n:" + listed) == written
    folders = {(bench.results / row["dir"]).resolve() for row in bench.rows()}
    assert len(folders) == len(written)
    assert all(folder.is_relative_to(bench.results) for folder in folders)


def test_other_braces_pass_untouched(bench):
    text = """
        env: {A: a}
        run: |
          echo ${A} {1..3} '{{.Id}}' '{"a": {"b": 1}}' ${{ '${{' }} ${{ {'k': {'j': '}}'}}['k']['j'] }}
          echo x y | awk '{print $1}'
    """
    assert outputs(bench, text) == ['a 1 2 3 {{.Id}} {"a": {"b": 1}} ${{ }}\nx']


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ("printf '<%s>' ${{ flags }} ${{ extra }} ${{ class }}", "<-a><b c><C>"),
        ("[printf, <%s>, '${{ flags }}', '${{ extra }}', 'x${{ flags }}', '$E', '']", "<-a><b c><x-a b c><$E><>"),
        ("printf '<%s>' \"$E\" ${{ raw(code) }}", "<-a b c/C/><1><2>"),
    ],
)
def test_a_list_is_several_words_and_a_missing_parameter_is_none(bench, run, expected):
    text = f"""
        params:
          - {{flags: [[-a, b c]], class: C, code: "$(echo 1 2)"}}
          - {{extra: 1}}
        where: extra is None
        env: {{E: "${{{{ flags }}}}/${{{{ class }}}}/${{{{ extra }}}}"}}
        run: {run}
    """
    assert outputs(bench, text) == [expected]


def test_a_run_knows_itself_its_host_and_its_templates(bench):
    bench.write("n=${{ n }} $n ${{ run.repeat }} ${{ run.dir }}\n", "job.in")
    text = """
        params: {n: "a'b"}
        templates: {etc/job.conf: job.in}
        vars: {config: "${{ run.dir }}/etc/job.conf"}
        repeat: 2
        run: echo ${{ run.id }} ${{ run.attempt }} ${{ site.name }} ${{ host.name }} ${{ host.rank }}; cat ${{ config }}
    """
    assert outputs(bench, text) == [
        f"{row['id']} 1 local {row['hosts'][0]} 0\nn=a'b $n {row['repeat']} {bench.results / row['dir']}"
        for row in bench.rows()
    ]


def test_vars_build_on_each_other_and_where_guards_them(bench):
    text = """
        params: {n: [0, 2, 4]}
        vars: {text: "${{ share }}%", share: "${{ 100 // n }}", each: ["${{ run.repeat }}", 5]}
        where: n and share < 50
        run: echo ${{ text }} ${{ each[0] + each[1] }}
    """
    assert outputs(bench, text) == ["25% 6"]


def test_a_var_on_a_branch_that_is_not_taken_is_not_worked_out(bench):
    text = "params: {n: [0, 2]}\nvars: {q: '${{ 4 // n }}'}\nrun: echo ${{ q * run.repeat if n else 0 }}"
    assert outputs(bench, text) == ["0", "2"]


def test_a_setting_indented_under_params_draws_a_warning(bench, caplog):
    points(bench, "run: x\nparams:\n  n: 1\n  timeout: 5s")
    assert 'c.yaml:3:3: nothing reads the parameter "timeout"' in caplog.text


def test_overrides_apply_in_order_and_merge_mappings(bench):
    text = """
        params: {n: [1, 2, 3]}
        env: {A: a, B: b}
        vars: {big: false}
        run: echo $A $B ${{ extra }}
        overrides:
          - {when: n > 1, env: {A: two}, vars: {big: true}}
          - {when: big and n == 3, env: {B: three}, vars: {extra: x}, repeat: 2}
    """
    assert outputs(bench, text) == ["a b", "two b", "two three x", "two three x"]


def test_includes_and_defaults_merge_mappings_and_replace_lists(bench):
    bench.write("params: {a: [1, 2], b: 1}\ntasks: {t: {run: x, params: {c: 1, d: 1}}}", "lib/base.yaml")
    bench.write("include: base.yaml\nparams: {a: [3]}", "lib/left.yaml")
    bench.write("include: base.yaml\nparams: {b: 2}", "lib/right.yaml")
    text = "include: [lib/left.yaml, lib/right.yaml]\ntasks: {t: {params: {d: 2}}, u: {run: y, params: {a: 9}}}"
    assert points(bench, text) == [{"a": 3, "b": 2, "c": 1, "d": 2}, {"a": 9, "b": 2}]


SETTABLE = """
    params:
      app: {cases: {ft: {n: [8]}, sp: {n: [9]}}}
      a, b: [[1, 2]]
    vars: {flag: -O2}
    run: echo ${{ app }} ${{ n }} ${{ a }} ${{ flag }}
"""


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"app": "sp"}, [("sp", 9, 1)]),
        ({"app": ["new", "ft"]}, [("new", None, 1), ("ft", 8, 1)]),
        ({"app": "ft", "n": range(2)}, [("ft", 0, 1), ("ft", 1, 1)]),
        ({"app": "ft", "n": {"from": 2, "to": 4, "times": 2}}, [("ft", 2, 1), ("ft", 4, 1)]),
        ({"a, b": [[5, 6]]}, [("ft", 8, 5), ("sp", 9, 5)]),
    ],
)
def test_set_replaces_an_entry(bench, chosen, expected):
    assert [(p["app"], p.get("n"), p["a"]) for p in points(bench, SETTABLE, set=chosen)] == expected


def test_set_on_the_command_line_keeps_spellings_and_reaches_vars(bench):
    bench.write(SETTABLE)
    bench.cli("run", "c.yaml", "--set", "app=ft", "--set", "n=010, 1.10", "--set", "flag=-O3")
    assert [bench.output(row) for row in bench.rows()] == ["ft 010 1 -O3\n", "ft 1.10 1 -O3\n"]


@pytest.mark.parametrize("seeds", [7, [7], [7, 42]])
def test_listed_seeds_come_before_random_ones_even_if_only_one_is_set(bench, seeds):
    bench.write("""
        vars:
          seeds: []
          seed: ${{ seeds[run.repeat - 1] if run.repeat <= len(seeds) else run.seed }}
        repeat: 3
        run: echo ${{ seed }} ${{ run.seed }}
    """)
    used, random = zip(*(map(int, bench.output(row).split()) for row in bench.run(set={"seeds": seeds})), strict=True)
    assert used == (7, 42 if seeds == [7, 42] else random[1], random[2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set": {"ap": 1}}, 'unknown parameter "ap". Did you mean "app"?'),
        ({"set": {"a": 1}}, "cannot be set alone"),
        ({"task": "d"}, '--task: unknown task "d"'),
        ({"where": "apps == 'ft'"}, '--where: unknown name "apps". Did you mean "app"?'),
        ({"where": "n > 9"}, "no point satisfies"),
    ],
)
def test_a_choice_that_fits_nothing_is_refused(bench, options, message):
    assert message in refusal(bench, SETTABLE, **options)


PIPELINE = """
    tasks:
      merge:
        needs_any: measure
        run: for dir in ${{ needs.measure.dirs }}; do cat "$dir/stdout"; done
      build-1.x:
        params: {opt: [0, 2]}
        run: echo O${{ opt }} | tee ${{ run.dir }}/app
      measure:
        needs: [build-1.x]
        params: {opt: [0, 2], n: [1, 2]}
        run: echo $(cat ${{ needs.build-1.x.dir }}/app) ${{ n }}
"""


def test_a_run_gets_the_folders_of_the_runs_that_share_its_values(bench):
    measured = ["O0 1", "O0 2", "O2 1", "O2 2"]
    assert outputs(bench, PIPELINE) == ["O0", "O2", *measured, "\n".join(measured)]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"task": "build-1.x"}, [(0,), (2,)]),
        ({"task": "measure", "where": "opt == 2"}, [(2,), (2, 1), (2, 2)]),
        ({"where": "opt == 0 and n == 2"}, [(0,), (0, 2)]),
        ({"task": "merge"}, [(0,), (2,), (0, 1), (0, 2), (2, 1), (2, 2), ()]),
    ],
)
def test_task_and_where_pull_in_what_is_needed(bench, options, expected):
    assert [tuple(point.values()) for point in points(bench, PIPELINE, **options)] == expected


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *[("90s", 90), ("1h30m", 5400), ("1h 30min", 5400), ("2d", 172800), ("0.5h", 1800), ("250ms", 0.25)],
        *[("12:00:00", 43200), ("2:00:00", 7200), ("02:00:00", 7200), ("3-00:00:00", 259200)],
    ],
)
def test_a_duration_has_one_reading(bench, text, seconds):
    assert duration(text) == seconds
    assert points(bench, f"run: x\ntimeout: {text}") == [{}]


@pytest.mark.parametrize("text", ["30:00", "4:00", "3-00:00", "90"])
def test_a_duration_that_schedulers_read_differently_is_refused(bench, text):
    assert f'c.yaml:2:10: `timeout`: "{text}" is ambiguous' in refusal(bench, f"run: x\ntimeout: {text}")


def test_a_campaign_from_python_runs_and_leaves_a_file_that_gives_the_same_runs(bench):
    script = "for x in ${{ n }}; do\n\techo \"<$x>\"  \n\ndone # 'end'\n"
    params = {"n": ["010", 1.10, "1.10", "", True, 1e-9, ["a", "b c"]], ("a", "b"): [(1, 2)]}
    rows = benchyard.Campaign(name="c", params=params, run=script).run().rows()
    expected = ["<010>\n", "<1.1>\n", "<1.10>\n", "<>\n", "<true>\n", "<1e-09>\n", "<a>\n<b c>\n"]
    assert [bench.output(row) for row in rows] == expected
    (kept,) = bench.results.rglob("campaign.yaml")
    assert [(row["id"], row["params"]) for row in bench.run(kept.read_text())] == [
        (row["id"], row["params"]) for row in rows
    ]


def test_a_campaign_from_python_may_include_any_file(bench):
    bench.write("run: x\nparams: {n: 1}", "campaign.yaml")
    assert benchyard.Campaign(include="campaign.yaml", name="t").plan() == [{"task": "t", "params": {"n": 1}}]


def meaning(node):
    if isinstance(node, document.MapNode):
        return [(key, meaning(item)) for key, item in node.entries.items()]
    if isinstance(node, document.ListNode):
        return [meaning(item) for item in node.items]
    return node.text, type(node.value), node.is_null


TEXT = st.text(" \t\n\r\x85\u2028\ufeff\x1b#:-'\"\\|>%&*!<[{a0.é😀", max_size=8) | st.sampled_from(["<<", "null", "no"])
DATA = st.recursive(
    TEXT | st.integers() | st.floats() | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(DATA)
def test_dumped_settings_read_back_the_same(data):
    node = document.from_python({"key": data}, "Campaign")
    text = document.dump(node).encode()
    assert meaning(document.parse(text, "c.yaml")) == meaning(node)
