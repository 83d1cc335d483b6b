"""The manual's examples run, its commands parse, and its links lead somewhere."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
import torch
import typer
from markdown_it import MarkdownIt
from torch import nn
from toy import WORDS, picture, save_clip

import conxp
from conxp.cli import app
from conxp.concepts.words import pool_words
from conxp.models import clip
from conxp.models.heads import linear_head

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
CLASSES = ["automobile", "cat", "dog", "horse", "truck"]
MISTAKEN = {"truck": "automobile", "horse": "cat", "dog": "cat"}
CONXP = re.compile(r"^(?:\$ )?(?:\w+=\S+ )*(?:\S*/)?conxp (.*)")


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def tokens(page, *types):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ())) if token.type in types]


def examples(page):
    """Each is padded to its place in the page, so that a traceback shows the page's own line."""
    fences = [fence for fence in tokens(page, "fence") if fence.info in ("python", "py")]
    return [compile("\n" * (fence.map[0] + 1) + fence.content, page, "exec") for fence in fences]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The files that the examples name. The default CLIP is a toy, with the real vectors of the pool."""
    folder = tmp_path_factory.mktemp("docs")
    model, preprocess, tokenize = clip._create(save_clip(folder / "clip"), "")
    model.visual = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 512, bias=False))
    model.text_projection = nn.Parameter(torch.randn(64, 512))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(folder / "cache"))
        patch.setattr(clip, "_create", lambda *_: (model, preprocess, tokenize))
        patch.setattr(conxp.LanguageModel, "_ask", lambda *_: json.dumps(dict.fromkeys(pool_words(), True)))
        patch.chdir(folder)
        save_images_with_mistakes(folder / "cifar10")
        (folder / "images").symlink_to("cifar10")
        words = ["flatbed", *pool_words()[100::20]]
        conxp.explain_model(
            None, "cifar10", concepts=words, eraser="ortho", limit=10, out="run", report=False
        )
        yield folder


def save_images_with_mistakes(folder):
    """Each is filed under the toy's answer or, for every other one, under a class that is mistaken for it."""
    pictures = [picture(seed) for seed in range(300)]
    answers = conxp.explain_model(
        None, pictures, classes=CLASSES, concepts=WORDS, eraser="ortho", behaviors={}
    ).subject.predictions
    for number, (image, answer) in enumerate(zip(pictures, answers, strict=True)):
        label = MISTAKEN.get(CLASSES[answer], CLASSES[answer]) if number % 2 else CLASSES[answer]
        (folder / label).mkdir(parents=True, exist_ok=True)
        name = f"{len(list((folder / label).iterdir())):04}{'-night' * (number % 3 == 0 and number > 99)}"
        image.save(folder / label / f"{name}.jpg", "PNG")


def users_objects(page):
    """What the examples take for granted."""
    from torchvision import datasets, transforms

    torch.manual_seed(0)
    given = {"__name__": "__main__", "conxp": conxp, "client": None, "picture": picture(0)}
    given["run"] = conxp.load_run("run")
    given["my_editor"] = lambda picture, prompt: picture.rotate(180)
    given |= {"embeddings": torch.randn(6, 20), "concepts": torch.randn(20, 20), "head": nn.Linear(20, 5)}
    given["oracles"] = conxp.head_oracles(given["embeddings"], given["concepts"], given["head"])
    if page.name == "own-model.md":
        prepare = transforms.Compose([transforms.Resize((4, 4)), transforms.ToTensor()])
        dataset = datasets.ImageFolder("images", prepare)
        model = nn.Sequential(nn.Flatten(), nn.Linear(48, 64), nn.Linear(64, 5))
        features = model[:2](torch.stack([image for image, _ in dataset])).detach().numpy()
        given |= {"dataset": dataset, "model": model, "head": model[2], "features": np.array(features)}
    return given


@each([page for page in PAGES if examples(page)])
def test_the_examples_run(page, home):
    names = users_objects(page)
    for example in examples(page):
        exec(example, names)


def test_the_query_example_runs_on_an_image_with_no_cxp(home, monkeypatch, capsys):
    case = conxp.case_of(conxp.load_run("run"), 0)
    n, constant = len(case.words), linear_head(torch.zeros(2, len(case.words)), torch.tensor([1.0, 0.0]))
    (unchangeable,) = conxp.head_oracles(torch.ones(1, n), torch.eye(n), constant)
    monkeypatch.setattr(conxp, "case_of", lambda *_: replace(case, oracle=unchangeable))
    exec(examples(ROOT / "docs/reference/queries.md")[0], {"conxp": conxp})
    assert capsys.readouterr().out == "none []\n"


def option_names(command):
    return {"--help", *(name for option in command.params for name in (*option.opts, *option.secondary_opts))}


@each(PAGES)
def test_whole_command_lines_parse(page):
    for block in tokens(page, "fence", "code_block"):
        prompted = block.info == "console"
        for line in block.content.replace("\\\n", " ").splitlines():
            if block.info != "python" and line.startswith("$") >= prompted and (found := CONXP.match(line)):
                name, *arguments = shlex.split(re.split(r" [|>&]", found[1])[0], comments=True)
                assert name in COMMANDS or name in ("--help", "--version"), line
                if name in COMMANDS and "--help" not in arguments:
                    COMMANDS[name].make_context(name, arguments)


@each(PAGES)
def test_commands_in_the_text_have_the_options_named(page):
    for span in tokens(page, "code_inline"):
        if (found := CONXP.match(span.content)) and not found[1].startswith("-"):
            name = found[1].split()[0]
            assert name in COMMANDS, span.content
            assert set(re.findall(r"--[\w-]+", found[1])) <= option_names(COMMANDS[name]), span.content
        elif span.content.startswith("--"):
            anywhere = {"--version"}.union(*map(option_names, COMMANDS.values()))
            assert set(re.findall(r"--[\w-]+", span.content)) <= anywhere, span.content


@each(PAGES)
def test_the_files_named_exist(page):
    named = re.findall(r"(?<![\w/.])(?:\w+/)+\w+\.py\b", page.read_text(encoding="utf-8"))
    assert [
        path for path in named if not (ROOT / path).exists() and not (ROOT / "conxp" / path).exists()
    ] == []


def anchors(page):
    """As GitHub makes them from the headings."""
    lines = page.read_text(encoding="utf-8").split("\n")
    titles = [lines[heading.map[0]].lstrip("#").strip() for heading in tokens(page, "heading_open")]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each(PAGES)
def test_relative_links_resolve(page):
    broken = []
    for link in tokens(page, "link_open", "image"):
        address = urlsplit(link.attrs.get("href") or link.attrs["src"])
        target = page.parent / unquote(address.path) if address.path else page
        anchored = address.fragment and target.suffix == ".md"
        if not address.scheme and (
            not target.exists() or (anchored and address.fragment not in anchors(target))
        ):
            broken.append(address.geturl())
    assert not broken
