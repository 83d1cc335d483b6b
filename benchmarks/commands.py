"""Each command's wall-clock time and peak memory, once the images are embedded.

python benchmarks/commands.py IMAGES CLASS
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

COPIES, REPEATS = 5, 3
VARIANTS = ("--method naive", "--method xpsatenum", "--eraser ortho --size 300", "--paper")


def call(*arguments):
    """Its seconds and GiB."""
    started = time.perf_counter()
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-m", "conxp", *map(str, arguments)], **quiet)
    errors = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"conxp {arguments} failed:\n{errors}")
    return time.perf_counter() - started, usage.ru_maxrss / 2**20


def measure(title, *arguments):
    seconds, memory = map(median, zip(*(call(*arguments) for _ in range(REPEATS)), strict=True))
    print(f"| {title} | {seconds:.1f} | {memory:.1f} |", flush=True)


def main(images, name, folder):
    one, image = ("--label", name, "--predicted", name), min((images / name).iterdir())
    call("explain", images, *one)  # fills the cache
    print("| Command | Seconds | GiB |\n|---|--:|--:|")
    measure("`--help`", "--help")
    measure("`explain`, every behaviour", "explain", images, "--out", folder / "all", "--overwrite")
    for copy in range(COPIES):
        for class_folder in images.iterdir():
            shutil.copytree(class_folder, folder / "copies" / class_folder.name / str(copy))
    more = "explain", folder / "copies", "--out", folder / "more", "--overwrite"
    measure(f"The same on {COPIES} copies of each image", *more)
    for options in VARIANTS:
        measure(f"`explain {options}`", "explain", images, *one, *options.split())
    for eraser in "presence", "ortho", "splice", "leace":
        run = folder / eraser
        saving = "--eraser", eraser, "--out", run, "--overwrite"
        measure(f"`explain`, {eraser}", "explain", images, *one, *saving)
        measure(f"`analyze --out`, {eraser}", "analyze", run, "--out", folder / "tables")
        measure(f"`report`, {eraser}", "report", run)
    run = folder / "presence"
    measure("`explain --from`, one image", "explain", image, "--from", run)
    measure("`query smallest`", "query", run, f"{name}/{image.name}", "smallest")
    measure("`audit`", "audit", run)
    measure("`verify`", "verify", run)
    print(f"The report of every behaviour: {(folder / 'all/report.html').stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), sys.argv[2], Path(scratch))
