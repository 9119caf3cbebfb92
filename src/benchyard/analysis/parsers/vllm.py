"""vLLM's benchmarks: `vllm bench serve`, `throughput` and `latency`, and the scripts that preceded them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchyard.analysis.parsers import measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should have the `Serving Benchmark Result`, or the result of `vllm bench throughput` or `latency`"
FILES = ("*.json",)

_START = re.compile(r"Namespace\(|=+ Serving Benchmark Result|Throughput: \S+ requests/s|Avg latency: ")
_PROMPTS = re.compile(r"Namespace\(.*\bnum_prompts=(\d{1,18})")
_SUCCESSFUL = re.compile(r"Successful requests: +(\d{1,18})")
_FAILED = re.compile(r"Failed requests: ")
_OFFLINE = {
    "vllm_requests_s": re.compile(r"Throughput: (\S+) requests/s"),
    "vllm_total_tokens_s": re.compile(r"Throughput: \S+ requests/s, (\S+) (?:total )?tokens/s"),
    "vllm_output_tokens_s": re.compile(r"Throughput: .*, (\S+) output tokens/s"),
}
_BATCH = re.compile(r"Avg latency: (\S+) seconds")


@dataclass(frozen=True)
class _Figure:
    """A figure of the serving benchmark."""

    metric: str
    title: str  # a pattern for its name in the printed result
    key: str  # its name in the saved result


def _serving_figures() -> Iterator[_Figure]:
    yield _Figure("vllm_requests_s", r"Request throughput \(req/s\)", "request_throughput")
    yield _Figure("vllm_goodput_s", r"Request goodput \(req/s\)", "request_goodput")
    yield _Figure("vllm_output_tokens_s", r"Output token throughput \(tok/s\)", "output_throughput")
    yield _Figure("vllm_total_tokens_s", r"Total token throughput \(tok/s\)", "total_token_throughput")
    for latency in ("ttft", "tpot", "itl", "e2el"):
        yield _Figure(f"vllm_{latency}_ms", rf"Mean {latency} \(ms\)", f"mean_{latency}_ms")
        yield _Figure(f"vllm_{latency}_p50_ms", rf"Median {latency} \(ms\)", f"median_{latency}_ms")
        for percentile in ("p90", "p95", "p99"):
            name = f"vllm_{latency}_{percentile}_ms"
            yield _Figure(name, rf"{percentile} {latency} \(ms\)", f"{percentile}_{latency}_ms")


_SERVING = {figure.metric: re.compile(rf"{figure.title}: +(\S+)", re.IGNORECASE) for figure in _serving_figures()}


def read_with_files(paths: Sequence[Readable], left_files: Sequence[Readable]) -> Values:
    """The output comes first, since it also has the tests that were not saved."""
    return read(paths) or read(left_files)


def read(paths: Sequence[Readable]) -> Values:
    tests: list[Measurement] = []
    for values in list(_printed(paths)) or list(_saved(paths)):
        measurements.add(tests, Measurement(values=values))
    return measurements.last_and_each(tests)


def _printed(paths: Sequence[Readable]) -> Iterator[dict[str, float]]:
    prompts = ""
    for section in measurements.sections(paths, _START):
        first_line = section[:1]
        if section[0].startswith("Namespace"):
            prompts = measurements.label(_PROMPTS, first_line)
        elif section[0].startswith("="):
            yield _serving_values(section, int(prompts or 0))
        elif batch := _BATCH.match(section[0]):
            yield measurements.without_missing({"vllm_batch_ms": measurements.scaled(batch[1], 1e3)})
        else:
            yield measurements.rates(first_line, _OFFLINE)


def _serving_values(section: list[str], prompts: int) -> dict[str, float]:
    successful = measurements.first_match(_SUCCESSFUL, section)
    if not successful or not any(re.fullmatch("=+", line) for line in section):
        raise UnreadableError("the `Serving Benchmark Result` is cut short")
    # Older versions do not count the failed requests. A fail pattern reads the count of the newer ones.
    counts_failures = measurements.first_match(_FAILED, section)
    _check_requests(int(successful[1]), 0 if counts_failures else prompts)
    return measurements.rates(section, _SERVING)


def _saved(paths: Sequence[Readable]) -> Iterator[dict[str, float]]:
    for result in measurements.json_objects(paths):
        completed = result.get("completed")
        if not isinstance(completed, int) or "request_throughput" not in result:
            continue
        if isinstance(result.get("failed"), int):
            _check_requests(completed, completed + result["failed"])
        else:
            _check_requests(completed, int(measurements.number(str(result.get("num_prompts"))) or 0))
        values = {figure.metric: measurements.rate(str(result.get(figure.key))) for figure in _serving_figures()}
        yield measurements.without_missing(values)


def _check_requests(successful: int, sent: int) -> None:
    if successful < sent:
        raise UnreadableError(f"{sent - successful:,} of {sent:,} requests failed")
    if not successful:
        raise UnreadableError("no request succeeded")
