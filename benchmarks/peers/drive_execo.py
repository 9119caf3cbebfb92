"""A sweep of N points, made ready to run as an execo engine does."""

import sys

from execo_engine import ParamSweeper, sweep

ParamSweeper("state", sweep({"a": list(range(10)), "b": list(range(10)), "c": list(range(int(sys.argv[1]) // 100))}))
