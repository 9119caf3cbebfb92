"""HPC Challenge. Each time that it is started, it appends a report with a summary to its file."""

from collections.abc import Sequence

from benchyard.analysis.parsers import hpl, measurements
from benchyard.analysis.parsers.measurements import Measurement, Values
from benchyard.analysis.reading.numerals import UnreadableError
from benchyard.analysis.reading.text_blocks import Readable

NO_VALUE = "It should end with a summary"

_METRICS = {
    "HPL_Tflops": "hpcc_hpl_tflops",
    "StarDGEMM_Gflops": "hpcc_dgemm_gflops",
    "MPIFFT_Gflops": "hpcc_fft_gflops",
    "PTRANS_GBs": "hpcc_ptrans_gb_s",
    "MPIRandomAccess_GUPs": "hpcc_random_gups",
    "StarSTREAM_Triad": "hpcc_star_triad_gb_s",
    "SingleSTREAM_Triad": "hpcc_single_triad_gb_s",
    "RandomlyOrderedRingLatency_usec": "hpcc_ring_latency_us",
    "RandomlyOrderedRingBandwidth_GBytes": "hpcc_ring_gb_s",
}


def read(paths: Sequence[Readable]) -> Values:
    summaries: list[Measurement] = []
    reports = 0
    for line in measurements.lines(paths):
        name, _, text = line.strip().partition("=")
        if line.startswith("This is the DARPA/DOE HPC Challenge"):
            reports += 1
        elif name == "Success" and text != "1":
            raise UnreadableError(f"{measurements.quoted(line)}: a test failed its check")
        elif name == "Success":
            measurements.add(summaries, Measurement())
        elif name in _METRICS and summaries:
            summaries[-1].values |= measurements.without_missing({_METRICS[name]: measurements.rate(text)})
    if len(summaries) < reports:
        raise UnreadableError("a report ends before its summary")
    values = measurements.last_and_each(summaries)
    if not values:
        return {}
    values["hpcc_success"] = 1
    linpack = [Measurement("", test.labels, {"hpl_gflops": test.values["hpl_gflops"]}) for test in hpl.tests(paths)]
    if linpack:
        values |= measurements.last_and_each(linpack)
        values["hpl_gflops"] = max(test.values["hpl_gflops"] for test in linpack)
    return values
