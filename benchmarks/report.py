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
"""The behaviour that is timed is the nearest to this many images."""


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
    behavior = min(run.behaviors, key=lambda behavior: abs(len(behavior) - BEHAVIOR))
    choice = "--label", behavior.label, "--predicted", behavior.predicted
    for eraser in "ortho", "splice", "leace":
        own = folder / eraser
        seconds("explain", images, *choice, "--eraser", eraser, "--out", own, "--no-report")
        analysis, report = seconds("analyze", own, "--out", folder / "tables"), seconds("report", own)
        print(
            f"{len(behavior)} images, {eraser}: every table and plot {analysis:.1f} s, report {report:.1f} s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], Path(scratch))
