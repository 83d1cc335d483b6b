"""A run's folder holds one run, as it was saved."""

import json
import shutil
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from made_up import made_up_run

import conxp
from conxp import ConxpError
from conxp.report import page

FIRST_FORMAT = Path(__file__).parents[1] / "data" / "run-v1"


def edit(folder, *keys, to):
    manifest = json.loads((folder / "manifest.json").read_text())
    holder = reduce(getitem, keys[:-1], manifest)
    holder[keys[-1]] = to(holder[keys[-1]])
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=4, sort_keys=True))


def test_an_edited_manifest_is_refused_but_one_laid_out_anew_opens(tmp_path):
    run = conxp.load_run(FIRST_FORMAT)
    for keys, value in (("settings", "eraser"), "leace"), (["version"], 1), (["checksum"], None):
        run.save(folder := tmp_path / keys[0])
        edit(folder, *keys, to=lambda same: same)
        assert conxp.load_run(folder).summary() == run.summary()
        edit(folder, *keys, to=lambda _, value=value: value)
        with pytest.raises(ConxpError, match="has been edited"):
            conxp.load_run(folder)


@pytest.mark.parametrize(
    "keys, change",
    [
        (["classes"], lambda names: names[::-1]),
        (["classes"], lambda names: [*names, "wasp"]),
        (["images", "outputs"], lambda outputs: outputs[::-1]),
        (["pool", "words"], lambda words: words[::-1]),
        (["behaviors"], lambda behaviors: behaviors[:1]),
        (["behaviors"], lambda behaviors: behaviors[::-1]),
        (["behaviors", 0, "vocabulary"], lambda words: ["rust", *words[1:]]),
        (["behaviors", 0, "cxps", 0, "words"], lambda _: ["fur"]),
        (["behaviors", 0, "cxps", 0, "signs"], lambda _: [1]),
        (["behaviors", 1, "cxps", 0, "covered"], lambda _: 8),
    ],
)
def test_the_first_formats_manifest_is_compared_with_its_files(tmp_path, keys, change):
    edit(folder := shutil.copytree(FIRST_FORMAT, tmp_path / "run"), *keys, to=change)
    with pytest.raises(ConxpError, match="disagree"):
        conxp.load_run(folder)


@pytest.mark.parametrize("while_rendering", [False, True])
def test_a_run_that_was_overwritten_leaves_no_report(tmp_path, monkeypatch, while_rendering):
    first, second, render = made_up_run(count=30), made_up_run(count=33), page._render

    def overtaken(*arguments, **options):
        second.save(tmp_path, overwrite=True)
        return render(*arguments, **options)

    first.save(tmp_path)
    if while_rendering:
        monkeypatch.setattr(page, "_render", overtaken)
    else:
        second.save(tmp_path, overwrite=True)
    with pytest.raises(ConxpError, match="Another run has replaced"):
        conxp.write_report(first, folder=tmp_path)
    assert not (tmp_path / "report.html").exists()
    assert conxp.write_report(second, folder=tmp_path).exists()


def test_flips_past_the_64th_concept_are_saved(tmp_path):
    run = made_up_run()
    wide = replace(
        run.behaviors[0], results=[replace(r, flips=(1 << 70, 3)) for r in run.behaviors[0].results]
    )
    replace(run, behaviors=(wide,)).save(tmp_path / "run")
    assert conxp.load_run(tmp_path / "run").behaviors[0].results[0].flips == (1 << 70, 3)
