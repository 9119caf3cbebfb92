"""`benchyard schema`, as an editor uses it."""

import json
import subprocess

import jsonschema
import pytest
import yaml
from support.bench import BENCHYARD, CHECKOUT


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(subprocess.run([*BENCHYARD, "schema"], capture_output=True, check=True).stdout)
    kind = jsonschema.validators.validator_for(schema)
    kind.check_schema(schema)
    return kind(schema)


def test_the_schema_accepts_the_examples(validator):
    paths = [path for path in CHECKOUT.glob("examples/*/*.yaml") if path.stem == path.parent.name]
    assert paths
    for path in paths:
        validator.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "text",
    [
        "params: [{n: 4, 'a, b': [[1, 2]], f: {glob: '*'}}, {n: {from: 1, to: 9, count: 3, scale: log}}]",
        "params: {app: {cases: {ft: {n: {from: 1, to: 8, times: 2}}, sp: }}}",
        "overrides: [{when: n > 1, repeat: '${{ n }}', resources: {memory: 4G}}]",
        "metrics: {a: '(\\d+)', b: {json: x.y, take: mean, better: higher, optional: true}}",
        "parsers: [osu, mine.yaml]\nmetrics: {a: {regex: x, by: size, within: y}}",
        "repeat: {min: 5, max: 100, precision: 2%, metric: wall_s}",
        "run: [sleep, 1]\ntasks: {a: , b: {needs: a}}",
    ],
)
def test_the_schema_accepts_every_form(validator, text):
    validator.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "repeats: 5",
        "repeat: 0",
        "tasks: {a: {rnu: x}}",
        "params: {n: {form: 1, to: 2}}",
        "metrics: {a: {regexp: x}}",
        "metrics: {a: {regex: x, take: avg}}",
        "overrides: [{when: x, timout: 1s}]",
        "resources: {cpu: 1}",
    ],
)
def test_the_schema_refuses_a_slip(validator, text):
    assert not validator.is_valid(yaml.safe_load(text))
