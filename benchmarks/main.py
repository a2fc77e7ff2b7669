"""Measures oomph beside its peers, and prints a table. Arguments choose among the benchmarks."""

import importlib
import sys

from measuring import Skipped

BENCHMARKS = ["snapshots"]


def main(names: list[str]) -> None:
    if not set(names) <= set(BENCHMARKS):
        sys.exit(f"The benchmarks are {', '.join(BENCHMARKS)}.")
    print("| Work | Beside | Ours | Theirs | Ratio | Target |\n" + "| --- " * 6 + "|")
    for name in names or BENCHMARKS:
        try:
            for row in importlib.import_module(name).rows():
                print(row.markdown(), flush=True)
        except Skipped as reason:
            print(f"Skipped {name}: {reason}.", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
