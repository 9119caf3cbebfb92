"""Seeded mutation of good inputs, under caps on memory and processor time."""

import collections
import contextlib
import json
import random
import re
import resource
import signal
import traceback
from pathlib import Path

MOST_CPU_S, MOST_BYTES = 5, 1 << 30
NUMBERS = [
    *("0", "-1", "0.5", "010", "1e999", "1e-999", "1e30", "nan", "inf", "0x10", "1_0", "\u0663", "\xb2", "1.2.3"),
    *("99999999999", "9" * 120, "9" * 400, "9" * 5000, "1-99999999999", "1-9:0", "0001-01-01", "9999-12-31"),
]
PIECES = [
    *"[]{}<>():;,.=-+#&*!|'\"\\%?`$@/~ \r\n\t\0\x1b\x85\u2028\ufeff\udcff\xe9",
    *("", "[]", "{}", "[[]]", "{a: b}", "[{}]", "''", "no", "true", "null", "None", "*env", "<<", "..", "~x"),
    *("${{", "}}", "${{ n }}", "'${{ all }}'", "'${{ run.dir }}'", "'${{ run.id }}'", "'${{ None }}'", "'${{ [] }}'"),
    *("'${{ 1e999 }}'", "'${{ [[n]] }}'", "x" * 300, '"\\ud800"', '"\\U99999999"', "\\u0000", *NUMBERS),
]
JSON_VALUES = [None, True, -1, 0, 0.5, 1e300, 10**30, 10**400, "", "x", "\0", "..", [], {}, [[]], [None], {"x": {}}]


def mutated(text, rng):
    """One to three changes. Most keep the syntax, so that they reach what lies behind it."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        change = rng.choice([_words, _words, _words, _numbers, _lines, _span, _json, _json, _json])
        text = change(text, rng) if text else rng.choice(PIECES)
    return text


def _words(text, rng):
    tokens = re.findall(r"(?s)\w+|\s+|.", text)
    spots = [at for at, token in enumerate(tokens) if token[0].isalnum()] or [0]
    at = rng.choice(spots) if rng.random() < 0.8 else rng.randrange(len(tokens))
    tokens[at] = rng.choice(PIECES) if rng.random() < 0.5 else tokens[rng.choice(spots)]
    return "".join(tokens)


def _numbers(text, rng):
    start, end = rng.choice([match.span() for match in re.finditer(r"\d+", text)] or [(0, 0)])
    return text[:start] + rng.choice(NUMBERS) + text[end:]


def _lines(text, rng):
    lines = text.split("\n")
    at, other = rng.randrange(len(lines)), rng.choice(lines)
    value = rng.choice([rng.choice(PIECES), other.partition(":")[2]])
    lines[at : at + 1] = rng.choice([[], [other, lines[at]], [f"{lines[at].partition(':')[0]}: {value}"]])
    return "\n".join(lines)


def _span(text, rng):
    """Repeats bring out deep nesting, and patterns that take quadratic time."""
    start = rng.randrange(len(text))
    end = start + rng.choice([1, 2, 5, 20])
    return text[:start] + rng.choice(["", text[end:], text[start:end] * rng.choice([2, 3000]) + text[end:]])


def _json(text, rng):
    """Replace or remove one value of a document, or of one of its lines."""
    for part in (text, rng.choice(text.split("\n"))):
        with contextlib.suppress(ValueError, RecursionError):
            holder = [json.loads(part)]
            places = list(_places(holder))
            inside, key = rng.choice(places)
            if inside is not holder and rng.random() < 0.3:
                del inside[key]
            else:
                inside[key] = rng.choice(JSON_VALUES)
            return text.replace(part, json.dumps(holder[0], separators=(",", ":")), 1)
    return _words(text, rng)


def _places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def save(text, name):
    Path(name).write_bytes(text.encode(errors="surrogateescape"))
    return name


class TooSlow(BaseException):
    """No `except Exception` swallows it."""


@contextlib.contextmanager
def capped():
    """Processor time, which a busy machine does not stretch. Memory is capped where /proc says how much is in use."""

    def stop(*_):
        raise TooSlow(f"more than {MOST_CPU_S} s")

    limits, statm = resource.getrlimit(resource.RLIMIT_AS), Path("/proc/self/statm")
    if statm.exists() and limits[1] == resource.RLIM_INFINITY:
        used = int(statm.read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + MOST_BYTES, limits[1]))
    handler = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, MOST_CPU_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)


class Fuzzer:
    """`times` multiplies each test's number of cases. It is also the seed."""

    def __init__(self, times):
        self.times, self.counts = times, collections.Counter()

    def mutate(self, read, samples, cases, refusal):
        """`read` must take each sample, and either take its mutations or raise `refusal`."""
        for sample in samples:
            read(sample)
        self.generate(read, lambda rng: mutated(rng.choice(samples), rng), cases, refusal)

    def generate(self, read, make, cases, refusal):
        rng, faults = random.Random(self.times), {}
        for _ in range(cases * self.times):
            case = make(rng)
            try:
                with capped():
                    read(case)
                self.counts["taken"] += 1
            except refusal:
                self.counts["refused"] += 1
            except (Exception, TooSlow) as error:
                self.counts["faults"] += 1
                ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "/benchyard/" in frame.filename]
                where = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}" if ours else "the test"
                shown = re.sub(r"(.{1,40}?)\1{30,}", r"\1\1[and so on]", ascii(case))
                faults.setdefault(f"{type(error).__name__} at {where}", f"{str(error)[:300]}\n    {shown[:2000]}")
        print(dict(self.counts))
        assert not faults, "\n".join(f"{kind}: {example}" for kind, example in faults.items())
        assert self.counts["taken"]
