"""Measures oomph beside its peers, and prints a table. Arguments choose among the benchmarks."""

import importlib
import sys

from measuring import HEADER, Skipped

BENCHMARKS = ["cells", "steps", "budgets", "gpu", "snapshots", "page", "simulation", "watching"]
# This benchmark has no peer and takes minutes, so it runs only when it is named.
SOAK = "soak"


def main(names: list[str]) -> None:
    if not set(names) <= {*BENCHMARKS, SOAK}:
        sys.exit(f"The benchmarks are {', '.join(BENCHMARKS)} and {SOAK}.")

    print(HEADER)
    for name in names or BENCHMARKS:
        try:
            for row in importlib.import_module(name).rows():
                print(row.markdown(), flush=True)
        except Skipped as reason:
            print(f"Skipped {name}: {reason}.", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
