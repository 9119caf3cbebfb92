"""What an expression gives, as a command would see it."""

import pytest

from benchyard.errors import InputError, Place
from benchyard.text.expressions import Expression
from benchyard.text.placeholders import late
from benchyard.text.values import read, spell

WRITTEN = {"n": "8", "padded": "010", "version": "1.10", "rate": "5e-4", "cache": "no", "class": "C", "in": "a/b.c.txt"}
SCOPE = {
    **{name: read(text) for name, text in WRITTEN.items()},
    "flags": ("-g", 2),
    "lacking": None,
    "run.dir": late("run.dir"),
    "paths": (late("run.dir"),),
}


def evaluate(source):
    expression = Expression(source, Place("c.yaml", 3))
    expression.check_names(SCOPE)
    return spell(expression.evaluate(SCOPE))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("n * 2 + 1, n / 2, n // 3, n % 3, 2 ** n, 1 << n, -n", "17 4.0 2 2 256 256 -8"),
        ("padded, padded + 1, str(padded), max(padded, 9)", "010 11 010 010"),
        ("version == 1.1, version == '1.10', version == '1.1', version < 1.2", "true true false true"),
        ("rate, rate < 0.001, rate * 2", "5e-4 true 0.001"),
        ("cache, not cache, cache == false, cache == 'no', cache is False, int(cache)", "no true true true true 0"),
        ("class == 'C' and in.endswith('.txt') and class in 'ABC' and class not in ['A']", "true"),
        ("'big' if n > 4 else class", "big"),
        ("lacking is None, n is not None, lacking or 3, 'x is not None'", "true true 3 x is not None"),
        ("n in [4, 8], '8' in [n], 4 < n <= 8", "true true true"),
        ("flags[0], len(flags), ','.join(flags), flags[::-1]", "-g 2 -g,2 2 -g"),
        ("{'C': 162, 'D': 408}[class]", "162"),
        ("f'{n:03d}-{version}', '%.2f' % rate, format(n, 'x')", "008-1.10 0.00 8"),
        ("f'{class}.{in[0]} {{class}} {class if n else 0:>2}'", "C.a {class}  C"),
        ("basename(in), dirname(in), stem(in), basename(padded)", "b.c.txt a b.c 010"),
        ("ceil(n / 3), floor(sqrt(n)), int(log2(n)), round(2.567, 1), sum(range(n))", "3 2 3 2.6 28"),
        ("version.split('.')[1], class.lower(), in.replace('/', '_')", "10 c a_b.c.txt"),
        ("n  # the user's note\n  + len('a  #')", "12"),
    ],
)
def test_an_expression_gives(source, expected):
    assert evaluate(source) == expected
    assert evaluate(Expression(source, Place("")).source) == expected  # the form that a results folder keeps


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("verison", 'unknown name "verison". Did you mean "version"?'),
        ("class == D", "If you mean the text, put it in quotes"),
        ("run.dri", 'Did you mean "run.dir"?'),
        ("matrix.n", 'Did you mean "n"?'),
        ("'x' + n", "use an f-string"),
        ("sqr(n)", 'Did you mean "sqrt"?'),
        ("class.lowr()", 'Did you mean "lower"?'),
        ("n = 8", "Compare with =="),
        ("n > 1 && n < 9", "Write `and` for `&&`"),
        ("", "the expression is empty"),
        ("n / 0", "division by zero"),
        ("lacking > 1", "A parameter that this point lacks is None"),
        ("{'A': 1}[class]", "there is no 'C'"),
        ("run.dir + '/x'", "known only on the host"),
        ("len(paths[0])", "known only on the host"),
        ("'a' + raw(n)", "must be the whole placeholder"),
        ("(-1) ** 0.5", "not a number"),
        ("'%c' % 0", "no NUL character"),
        ("'\\ud800'", "UTF-8 text"),
        ("f'{n!r}'", "not allowed"),
        ("b'a' * n", "not allowed"),
        ("[x for x in flags]", "not allowed"),
        ("n.__class__", "unknown name"),
        ("open('file')", "unknown function"),
        ("'{0.real}'.format(n)", "unknown method"),
    ],
)
def test_a_wrong_expression_is_refused_with_advice(source, message):
    with pytest.raises(InputError, match=r"^c\.yaml:3: ") as caught:
        evaluate(source)
    assert message in str(caught.value)


@pytest.mark.timeout(5)
@pytest.mark.parametrize(
    "source",
    [
        "9 ** 9 ** 9",
        "1 << 10 ** 12",
        "1e308 ** 2",
        "'a' * 10 ** 12",
        "[[0] * 9999] * 9999",
        "[10 ** 1000] * 99999",
        "range(10 ** 18)",
        "range(10 ** 1000, 10 ** 1000 + 99999)",
        "format(1, '999999999999d')",
        "format(1, '\u0669' * 12)",
        "f'{1:{10 ** 12}}'",
        "'%999999999999d' % 1",
        "'%(a)999999999999s' % {'a': 1}",
        "'%*d' % (10 ** 12, 1)",
        "('a' * 99999).replace('a', 'a' * 99999)",
        "('a' * 99999).join(range(99999))",
        pytest.param(f"max({'len(range(99999)), ' * 400})", id="many large steps"),
        pytest.param("0x" + "f" * 9000, id="long number"),
        pytest.param("-" * 5000 + "1", id="deep signs"),
        pytest.param("(" * 4000 + ")" * 4000, id="deep brackets"),
        pytest.param("1+" * 6000 + "1", id="long"),
    ],
)
def test_an_expression_cannot_grow_without_bound(source):
    with pytest.raises(InputError):
        evaluate(source)
