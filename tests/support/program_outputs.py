"""Output of servers' and clusters' benchmarks. That of programs which cannot run here is written from their source."""

from pathlib import Path

OUTPUTS = Path(__file__).parents[1] / "outputs"

VLLM = """\
Namespace(backend='vllm', num_prompts=10, seed=0)
============ Serving Benchmark Result ============
Successful requests:                     10
Request throughput (req/s):              2.50
Output token throughput (tok/s):         320.00
Total Token throughput (tok/s):          900.00
---------------Time to First Token----------------
Mean TTFT (ms):                          20.00
Median TTFT (ms):                        18.00
P99 TTFT (ms):                           45.00
P99.9 TTFT (ms):                         49.00
==================================================
"""
VLLM_SAVED = '{"num_prompts": 10, "completed": 10, "request_throughput": 2.5, "p99_ttft_ms": 45.25}\n'
IOR = """\
access    bw(MiB/s)  IOPS       Latency(s)  block(KiB) xfer(KiB)  open(s)    wr/rd(s)   close(s)   total(s)   iter
------    ---------  ----       ----------  ---------- ---------  --------   --------   --------   --------   ----
write     100.00     400.00     0.002500    1024.00    256.00     0.000100   0.010000   0.000010   0.010110   0
remove    -          -          -           -          -          -          -          -          0.000200   0
write     300.00     1200.00    0.000833    1024.00    256.00     0.000100   0.003333   0.000010   0.003443   1
Max Write: 300.00 MiB/sec (314.57 MB/sec)

Summary of all tests:
Operation   Max(MiB)   Min(MiB)  Mean(MiB)     StdDev   Max(OPs)   Min(OPs)  Mean(OPs)     StdDev    Mean(s) Test# API
write         300.00     100.00     200.00     100.00    1200.00     400.00     800.00     400.00    0.00678     0 POSIX
"""
IOR_CSV = """\
access,bw(MiB/s),IOPS,Latency,block(KiB),xfer(KiB),open(s),wr/rd(s),close(s),total(s),numTasks,iter
write,100.0000,400.0000,0.0025,1024.0000,256.0000,0.0001,0.0100,0.0000,0.0101,1,0
write,300.0000,1200.0000,0.0008,1024.0000,256.0000,0.0001,0.0033,0.0000,0.0034,1,1
"""
IOR_JSON = """\
{"Version": "4.0.0", "Began": "Mon", "tests": [{"TestID": 0, "Results": [
[ {"access": "write", "bwMiB": 100.0, "iops": 400.0}, {"access": "remove", "totalTime": 0.0002}],
[ {"access": "write", "bwMiB": 300.0, "iops": 1200.0}]]}]}
"""
MDTEST = """\
2 tasks, 200 files

SUMMARY rate (in ops/sec): (of 2 iterations)
   Operation                     Max            Min           Mean        Std Dev
   ---------                     ---            ---           ----        -------
   File creation                 300.000        100.000        200.000        100.000
   File read                       0.000          0.000          0.000          0.000

SUMMARY time (in ms/op): (of 2 iterations)
   File creation                  10.000          3.333          6.667          3.333
"""
HPCG = """\
HPCG-Benchmark
Machine Summary=
Benchmark Time Summary::Total=60.5
GB/s Summary::Total with convergence and optimization phase overhead=15.5
GFLOP/s Summary::Total with convergence and optimization phase overhead=2.25
Final Summary::HPCG result is VALID with a GFLOP/s rating of=2.25
Final Summary::HPCG 2.4 rating for historical reasons is=2.5
"""
_WRITTEN = {"vllm": [VLLM, VLLM_SAVED], "ior": [IOR, IOR_CSV, IOR_JSON], "mdtest": [MDTEST], "hpcg": [HPCG]}
PARSERS = ["wrk", "pgbench", "redis-benchmark", "iperf3", "sysbench", "llama-bench", "mlperf", *_WRITTEN]


def recorded(name):
    """With the carriage returns of its progress lines."""
    return (OUTPUTS / name).read_bytes().decode()


def samples(parser):
    return _WRITTEN.get(parser) or [recorded(path.name) for path in sorted(OUTPUTS.glob(f"{parser}-*"))]
