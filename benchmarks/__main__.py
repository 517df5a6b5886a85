"""Run one benchmark: each module of ``benchmarks.suites`` has a ``main(arguments)``."""

import argparse
import os
import pkgutil
from importlib import import_module

from benchmarks import suites

# Peers get one thread unless a suite says otherwise; this must precede their imports.
for variable in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ.setdefault(f"{variable}_NUM_THREADS", "1")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suite", choices=[m.name for m in pkgutil.iter_modules(suites.__path__)])
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="try: SUITE --help")
    chosen = parser.parse_args()
    import_module(f"benchmarks.suites.{chosen.suite}").main(chosen.arguments)
