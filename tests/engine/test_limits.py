"""The command line where the system caps its memory, its time or the size of its files."""

import json
import os
import subprocess
import sys

import pytest
from PIL import Image
from toy import WORDS, save_clip, save_images

from conxp.cli import main
from conxp.concepts import words as concepts
from conxp.data import pictures, textfiles

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

# One process runs all the commands, as loading torch takes longer than any of them.
CAPPED = """
import contextlib, io, json, resource, signal, sys
import conxp.jobs.explain, conxp.report.page, open_clip
from conxp.cli import main

held = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData")) << 10
resource.setrlimit(resource.RLIMIT_DATA, (held + 2**29,) * 2)
for arguments, file_size in json.loads(sys.argv[1]):
    signal.alarm(30)
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, -1))
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        try:
            main(arguments)
        except SystemExit as stop:
            print(json.dumps([stop.code, errors.getvalue()]), file=sys.__stdout__)
"""
NO_CAP = -1


def capped(*commands):
    """Each command's exit status and stderr, with 512 MiB and 30 seconds to spend."""
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, json.dumps(commands)],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.setenv("CONXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    save_images(tmp_path / "images", 10)
    model = save_clip(tmp_path / "clip")
    return ["explain", "--model", model, "--templates", "a {}", "--concepts", ",".join(WORDS)]


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def test_sizes_past_the_limits_are_refused_within_the_caps(explain, tmp_path):
    def numbered(pattern, count):
        return "".join(pattern % number for number in range(count))

    cases = [
        ("--concepts", "a\n" * (textfiles.MAX_LIST_BYTES // 2), "over 500,000 items"),
        ("--concepts", "a," * (textfiles.MAX_LIST_BYTES // 2), "over 500,000 items"),
        ("--concepts", "words " * 2_000_000 + "{\nfur\n", "over 200 characters"),
        ("--concepts", numbered("w%d\n", concepts.MAX_WORDS + 1), "limit is 100,000"),
        ("--templates", numbered("{} %d\n", 1_001), "limit is 1,000"),
        ("--classes", numbered("c%d\n", 25_001), "limit is 25,000"),
        ("--names", "folder,name\n" + "a,b\n" * 3_000_000, "over 2,000,000 rows"),
        ("--names", numbered("c%d,", 2_000_000) + "\nred,b\n", "needs a header"),
    ]
    commands = []
    for number, (option, content, _) in enumerate(cases):
        (tmp_path / f"{number}.txt").write_text(content)
        commands.append(["images", option, f"{number}.txt"])
    sparse(tmp_path / "vast.csv", 2**40)
    commands += [["vast.csv"], ["images", "--concepts", "/dev/zero"], ["images"]]
    sparse(tmp_path / "images/red/heavy.png", pictures.MAX_FILE_BYTES + 1)
    Image.new("1", (14_000, 14_000)).save(tmp_path / "images/red/vast.png")
    Image.new("1", (1, 900_000)).save(tmp_path / "images/red/thin.png")

    *refusals, (code, errors) = capped(*([explain + command, NO_CAP] for command in commands))
    causes = [cause for *_, cause in cases] + ["over 256 MiB", "over 16 MiB"]
    for (status, message), cause in zip(refusals, causes, strict=True):
        assert status == 1 and cause in message
    assert code == 0 and "Files skipped: 3" in errors
    assert all(cause in errors for cause in ("heavy.png: over 1 GiB", "vast.png: over", "thin.png: one side"))


def test_the_same_command_continues_after_each_write_that_the_system_refuses(explain, tmp_path, monkeypatch):
    def status(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*explain, "images", *arguments])
        return stop.value.code

    with monkeypatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(tmp_path / "another cache"))
        assert status("--out", "ref") == 0
    command = [*explain, "images", "--out", "run"]
    report = (tmp_path / "ref/report.html").stat().st_size
    outcomes = capped(
        (command, 2_000),
        ([*explain, "images", "--no-report"], NO_CAP),
        (command, 2_000),
        (command, report - 1),
        ([*command, "--top", "1"], NO_CAP),
        (command, NO_CAP),
        (command, NO_CAP),
    )
    assert [code for code, _ in outcomes] == [1, 0, 1, 1, 1, 0, 1]
    causes = ["to the cache", "", "save the run", "report.html: File too large", "finished", "", "finished"]
    assert all(cause in errors for (_, errors), cause in zip(outcomes, causes, strict=True))
    for name in "arrays.safetensors", "explanations.safetensors", "report.html":
        expected = (
            (tmp_path / "ref" / name).read_bytes().replace(bytes(tmp_path / "ref"), bytes(tmp_path / "run"))
        )
        assert (tmp_path / "run" / name).read_bytes() == expected
    assert not list(tmp_path.rglob("*.partial"))
