"""How long the analysis and the report take, through the command line, and how large the page is.

    python benchmarks/report.py cifar10/

The images' embeddings must be cached already, as they are after one `conxp explain`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import conxp

BEHAVIOR = 700
"""The behaviours that are timed are the three nearest to this many images."""


def seconds(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "conxp", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def main(images, folder):
    bare = seconds("explain", images, "--out", folder / "run", "--no-report")
    whole = seconds("explain", images, "--out", folder / "run", "--overwrite")
    run, size = conxp.load_run(folder / "run"), (folder / "run" / "report.html").stat().st_size
    print(f"explain, {len(run.subject.images):,} images, {len(run.behaviors)} behaviours: {bare:.1f} s")
    print(f"  with the report: {whole:.1f} s ({whole / bare:.2f} times), {size / 1e6:.1f} MB")
    print(f"report: {seconds('report', folder / 'run'):.1f} s")
    for place, behavior in enumerate(sorted(run.behaviors, key=lambda b: abs(len(b) - BEHAVIOR))[:3]):
        choice, own = ("--label", behavior.label, "--predicted", behavior.predicted), folder / str(place)
        seconds("explain", images, *choice, "--out", own, "--no-report")
        analysis = seconds("analyze", folder / "run", *choice, "--out", folder / "tables")
        print(
            f"{behavior!r}: every table and plot {analysis:.1f} s, its report {seconds('report', own):.1f} s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
