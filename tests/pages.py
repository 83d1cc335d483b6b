"""Opening a report in a browser, and runs that try it hard."""

import os
import shlex
from dataclasses import replace

import pytest
from made_up import WORDS, made_up_run

from conxp.cli import main

SCRIPT = "<script>document.title='ran'</script>"
HOSTILE_CLASSES = ("=1+1", SCRIPT, '"><img src=x onerror=alert(1)>&a=b?#%20' + "w" * 90)
HOSTILE_WORDS = (
    "=1+1",
    "</style></svg>" + SCRIPT,
    "{{ 7 * 7 }}",
    "@SUM(A1) $\\oops{$",
    "__proto__",
    "<!-- data -->",
    *WORDS[6:],
)


def hostile_run(folder):
    run = made_up_run(folder, classes=HOSTILE_CLASSES, words=HOSTILE_WORDS)
    starts = b'="><b>\xff', b"-it's <!--<script> #1?%41 $(x)"
    names = tuple(
        os.fsdecode(starts[row % 2] + name.encode()) for row, name in enumerate(run.subject.images.names)
    )
    for old, new in zip(run.subject.images.names, names, strict=True):
        (folder / old).rename(folder / new)
    images, classifier = (
        replace(run.subject.images, names=names),
        replace(run.subject.classifier, title=SCRIPT),
    )
    return replace(run, subject=replace(run.subject, images=images, classifier=classifier))


def cli(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code, *capsys.readouterr()


def typed(capsys, command):
    """Runs a command as the page gives it."""
    program, *arguments = shlex.split(command)
    assert program == "conxp"
    code, printed, errors = cli(capsys, *arguments)
    assert code == 0, errors
    return printed
