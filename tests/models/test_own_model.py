"""A user's own model through the whole pipeline, with a toy CLIP. The judge is the model itself."""

import copy
import json
import shutil
import sys
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchscript
from sklearn.linear_model import Ridge
from torch import nn
from torchvision import datasets, transforms
from toy import COLOURS, WORDS, picture, save_clip, save_images
from zoo import FORMATS, exported

import conxp
from conxp import ConxpError
from conxp.cli import main
from conxp.concepts import alignment
from conxp.concepts.cav import Tags, read_tags, sanity_checks
from conxp.concepts.pruning import near_duplicates, read_lexicon
from conxp.models.loading.libraries import load_model, runs_code
from conxp.runs import selection
from conxp.runs.erasure import build_eraser

PREPARE = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
SOURCE = """
from torch import nn
def build():
    return nn.Sequential(*wide()[:-1], nn.Linear(160, 12), nn.ReLU(), nn.Linear(12, 3))
def wide():
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 160), nn.Tanh(), nn.Linear(160, 3))
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "toy_nets.py").write_text(SOURCE)
    save_clip(folder / "clip")
    save_images(folder / "images", 45)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONXP_CACHE", str(folder / "cache"))
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture(scope="module")
def batch(home):
    return next(iter(torch.utils.data.DataLoader(datasets.ImageFolder(home / "images", PREPARE), 999)))


def trained(name, batch, home):
    import toy_nets

    torch.manual_seed(0)
    model = getattr(toy_nets, name)()
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(25):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch[0]), batch[1]).backward()
        optimizer.step()
    with torch.no_grad():  # the second class now wins or loses many images narrowly
        logits = model(batch[0])[batch[1] == 1]
        model[-1].bias[0] += (logits[:, 1] - logits[:, 0]).quantile(0.13)
    torch.save(model.state_dict(), home / f"{name}.pt")
    return model


@pytest.fixture(scope="module")
def model(home, batch):
    """With more features (160) than there are images (135)."""
    return trained("wide", batch, home)


@pytest.fixture(scope="module")
def explain(home, model):
    def call(model=model, images=home / "images", function=conxp.explain_model, **options):
        defaults = {"clip": f"local-dir:{home / 'clip'}", "templates": ["a {}"], "preprocess": PREPARE}
        if function is conxp.explain_model:
            defaults["eraser"] = "ortho"
        return function(model, images, **defaults | options)

    return call


@pytest.fixture
def cli(home, model, capsys):
    def call(command, *arguments, images=home / "images", shared=True):
        common = [
            "--model",
            "toy_nets:wide",
            "--weights",
            home / "wide.pt",
            "--preprocess",
            "size=8,crop=none",
        ]
        common += ["--clip", f"local-dir:{home / 'clip'}", "--templates", "a {}"]
        common += ["--eraser", "ortho"] * (command == "explain")
        with pytest.raises(SystemExit) as stop:
            main([str(part) for part in (command, images, *common * shared, *arguments)])
        return stop.value.code or 0, *capsys.readouterr()

    return call


@pytest.mark.parametrize("eraser", ["ortho", "splice", "leace"])
def test_the_model_itself_is_explained(explain, model, batch, eraser):
    run = explain(eraser=eraser, size=10, limit=20, behaviors={"all": np.arange(135)})
    (behavior,), head = run.behaviors, lambda edited: model[-1](edited.float())
    erasing = build_eraser(run.subject, run.concepts(behavior), run.settings)
    features, logits = model[:-1](batch[0]).double(), model(batch[0])
    assert torch.equal(head(erasing.erase(features, torch.ones(135, 10, dtype=torch.bool))), logits)
    assert (run.subject.predictions == logits.argmax(1).numpy()).all()

    assert behavior.explained
    for feature, answer, result in zip(features, logits.argmax(1), behavior.results, strict=True):
        edited = erasing.erase(feature.expand(len(result.cxps), -1), torch.tensor(~result.cxps.masks()))
        assert (head(edited).argmax(1) != answer).all()
        assert {axp.guarantee for axp in result.axps} == {"proved"}


def test_erased_strengths_are_gone_when_the_features_are_read_again(explain):
    run = explain(size=8, limit=2, correct=True)
    subject, words = run.subject, run.concepts(run.behaviors[0])
    features, kept = torch.tensor(subject.features).double(), torch.arange(8) % 3 > 0

    def read(points):
        return (points.numpy() - subject.center) @ subject.to_clip.T @ words.vectors.T

    edited = build_eraser(subject, words, run.settings).erase(features, kept.expand(135, -1))
    np.testing.assert_allclose(read(edited), read(features) * kept.numpy(), atol=1e-10)

    splice = build_eraser(subject, words, replace(run.settings, eraser="splice"))
    terms = (splice.amounts(features) * ~kept).numpy() @ words.vectors
    removed = read(features) - read(splice.erase(features, kept.expand(135, -1)))
    assert terms.any()
    np.testing.assert_allclose(removed, terms @ words.vectors.T, atol=1e-10)


def test_a_data_set_and_bare_features_give_what_the_folder_gives(explain, model, batch, home):
    options = {"size": 8, "limit": 5, "correct": True}
    expected = explain(**options).summary()["behaviors"][1]
    assert expected["axps"]
    dataset = datasets.ImageFolder(home / "images", PREPARE)
    for run in (
        explain(images=dataset, preprocess=None, **options),
        explain(model[-1], preprocess=None, features=model[:-1](batch[0]), **options),
    ):
        found = run.summary()["behaviors"][1]
        assert (found["vocabulary"], found["axps"]) == (expected["vocabulary"], expected["axps"])
    assert model.training


def test_a_data_set_that_only_numbers_its_classes_takes_their_names(explain, model, batch, home):
    options = {
        "images": list(zip(batch[0], batch[1].tolist(), strict=True)),
        "preprocess": None,
        "behaviors": {},
    }
    subject = explain(classes=["sky", "field", "red"], **options).subject
    assert subject.classes == ("sky", "field", "red")
    assert subject.accuracy[0] == (model(batch[0]).argmax(1) == batch[1]).sum()
    with pytest.raises(ConxpError, match="reference images are files"):
        explain(reference=home / "images", **options)


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_head_on_features_is_treated_like_that_of_a_whole_model(explain, model, batch, tmp_path, outputs):
    last = nn.Sigmoid() if outputs == 1 else nn.Softmax(1)
    head = nn.Sequential(nn.Linear(160, 6), nn.ReLU(), nn.Dropout(), nn.Linear(6, outputs), last)
    features, images = model[:-1](batch[0]), torch.utils.data.TensorDataset(batch[0])
    options = {"classes": list("abc"[: max(2, outputs)]), "behaviors": {}, "preprocess": None}
    explain(head, images, features=features, **options).save(tmp_path)
    assert head.training and head[0].weight.dtype == torch.float32
    saved = conxp.load_run(tmp_path).subject.head(features.double()).softmax(1)
    torch.testing.assert_close(saved[:, -outputs:].float(), head.eval()(features))


def test_the_models_outputs_tell_whether_minus_one_is_a_class(explain, model, batch):
    images = list(zip(map(transforms.ToPILImage(), batch[0]), (batch[1] - 1).tolist(), strict=True))
    assert explain(images=images, behaviors={}).subject.accuracy[1] == 135
    binary = nn.Sequential(*model[:-1], nn.Linear(160, 2))
    binary[-1].load_state_dict({key: value[1:] for key, value in model[-1].state_dict().items()})
    run = explain(binary, images, behaviors={})
    assert run.subject.accuracy == ((binary(batch[0]).argmax(1) == batch[1] - 1).sum(), 90)
    later = conxp.explain_model(binary, images[::45], from_run=run, preprocess=PREPARE, limit=1, size=4)
    assert later.subject.labels.tolist() == [-1, 0, 1]
    assert explain(images=images, probe=True, behaviors={}).subject.classes == ("0", "1")


def test_a_folder_named_like_a_list_is_one_class_only_if_the_user_says_so(explain, home, tmp_path):
    images = shutil.copytree(home / "images", tmp_path / "images")
    (images / "red").rename(images / "red;round")
    with pytest.raises(ConxpError, match="--single-label"):
        explain(images=images)
    assert explain(images=images, single_label=True, behaviors={}).subject.classes[2] == "red;round"


class Ending(nn.Module):
    def __init__(self, model, last):
        super().__init__()
        self.model, self.last = model, last

    def forward(self, batch):
        return self.last(self.model(batch))


def test_a_sigmoid_over_several_outputs_is_single_label_only_if_the_user_says_so(explain, model, batch):
    given = {"features": model[:-1](batch[0]), "preprocess": None}
    for whole, options in [
        (nn.Sequential(*model, nn.Sigmoid()), {}),
        (Ending(model, lambda logits: 1 / (1 + (-logits).exp())), {}),
        (Ending(model, torch.sigmoid), {"layer": "model.2"}),
        (nn.Sequential(model[-1], nn.Sigmoid()), given),
        (lambda features: model[-1](features.float()).sigmoid(), given),
    ]:
        with pytest.raises(ConxpError, match=r"sigmoid.*--single-label"):
            explain(whole, **options)
        run = explain(whole, single_label=True, behaviors={}, **options)
        assert (run.subject.predictions == model(batch[0]).argmax(1).numpy()).all()
    assert explain(lambda features: model[-1](features.float()).softmax(1), behaviors={}, **given)


def test_a_model_whose_configuration_says_multi_label_is_asked_about_single_labels(explain):
    transformers = pytest.importorskip("transformers")
    sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "num_labels": 3}
    config = transformers.ResNetConfig(problem_type="multi_label_classification", **sizes)
    with pytest.raises(ConxpError, match=r"multi-label.*--single-label"):
        explain(transformers.ResNetForImageClassification(config))


def test_words_near_no_image_give_way(explain, monkeypatch):
    run = explain(behaviors={})
    subject, eligible = run.subject, np.flatnonzero(run.pool.weights)
    mapped = (subject.features - subject.center) @ subject.to_clip.T + subject.clip_center
    closest = eligible[np.argsort(-mapped @ run.pool.concepts.vectors[eligible].T)[:, :10]]
    monkeypatch.setattr(selection, "FAR_FETCHED", 1)
    unweighted = selection.order_pool(subject, run.pool, run.settings)
    assert np.isin(run.order[:24], closest).sum() > np.isin(unweighted[:24], closest).sum()


def test_an_eraser_of_ones_own_works_on_a_run(explain):
    class Halving:
        def erase(self, embeddings, masks):
            return (embeddings + ortho.erase(embeddings, masks)) / 2

    run = explain(size=6, limit=1, behaviors={"all": np.arange(135)})
    subject, words = run.subject, run.concepts(run.behaviors[0])
    ortho = build_eraser(subject, words, run.settings)
    oracles = conxp.head_oracles(
        subject.features, subject.pulled_back(words.vectors), subject.head, Halving()
    )
    rows, masks = np.arange(135), np.zeros((135, 6), bool)
    ends = [run.oracles(run.behaviors[0]).logits(rows, kept) for kept in (masks, ~masks)]
    np.testing.assert_allclose(oracles.logits(rows, masks), np.mean(ends, 0), atol=1e-9)


def test_a_named_layer_gives_proofs_and_a_head_that_is_saved(explain, batch, home, tmp_path):
    deep = trained("build", batch, home)
    run = explain(deep, layer="2", limit=4, behaviors={"some": [0, 50, 100]}, out=tmp_path)
    assert len(run.behaviors[0].words) <= 16
    assert {axp.guarantee for result in run.behaviors[0].results for axp in result.axps} == {"proved"}
    saved = conxp.load_run(tmp_path).subject
    torch.testing.assert_close(saved.head(torch.tensor(saved.features).double()).float(), deep(batch[0]))
    deep[-1].bias.data[0] += 1e-4  # no prediction changes, though explanations may
    with pytest.raises(ConxpError, match="head has changed"):
        conxp.explain_model(deep, home / "images", from_run=tmp_path, preprocess=PREPARE)


def test_a_probe_is_judged_on_images_that_it_never_saw(explain, model, home, tmp_path):
    images = shutil.copytree(home / "images", tmp_path / "images")
    for file in sorted(images.glob("*/*.png"))[::3]:
        shutil.copy(file, file.with_name(f"copy of {file.name}"))
    run = explain(model[:-1], images, probe=True, size=6, limit=2)
    found = run.subject.images
    fitted_on = {key for key, split in zip(found.keys, found.splits, strict=True) if split == "train"}
    assert not fitted_on & {found.keys[row] for behavior in run.behaviors for row in behavior.rows}
    right, judged = run.subject.accuracy
    assert right > 0.9 * judged > 40


def test_few_images_are_refused_until_a_reference_set_is_added(explain, home, tmp_path):
    few = save_images(tmp_path / "few", 3, start=500)
    with pytest.raises(ConxpError, match=r"there are 9\. .*--reference"):
        explain(images=few)
    run = explain(images=few, reference=home / "images", size=6, limit=2)
    assert (len(run.subject.features), len(run.subject.reference())) == (9, 144)


def test_images_all_alike_and_features_that_say_nothing_are_refused(explain, model, tmp_path):
    for number in range(120):
        frame = picture(0)
        frame.putpixel((12, 8), (number, 0, 0))
        frame.save(tmp_path / f"{number}.png")
    with pytest.raises(ConxpError, match=r"too much alike.*--reference"):
        explain(images=tmp_path, classes=list(COLOURS))
    with pytest.raises(ConxpError, match=r"predict only \d+ of the"):
        explain(model[-1], preprocess=None, features=torch.randn(135, 160), classes=list(COLOURS))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preprocess": None}, "does not say how it prepares"),
        ({"preprocess": transforms.Compose([transforms.RandomCrop(8), PREPARE])}, "is random"),
        ({"preprocess": transforms.Resize(8)}, "must end in a tensor"),
        ({"preprocess": "size=9"}, "fails on images of shape"),
        ({"classes": ["red", "BlueSky"]}, "3 outputs, but --classes names 2"),
        ({"prompts": ["a {}"]}, "needs none"),
        ({"map_back": "lstsq"}, "needs --paper"),
        ({"confusions": -1}, "confusions must be a whole number"),
        ({"top": None}, "top must be a whole number"),
        ({"size": "auto"}, "size must be a whole number"),
        ({"behaviors": {"some": [0]}, "label": "red"}, "takes no label"),
        ({"model": None, "probe": True, "preprocess": None}, "--probe needs a model of your own"),
        ({"preprocess": None, "features": np.ones((7, 160))}, "one row for each of the 135"),
        ({"preprocess": None, "features": np.full((135, 160), np.nan)}, "Row 0 of features holds NaN"),
        ({"preprocess": None, "features": "features.npy"}, "table of numbers"),
        ({"model": "src/net.py:build"}, "src/net.py is src.net"),
        ({"model": nn.Linear(5, 3), "preprocess": None, "features": np.ones((135, 9))}, "takes 5 dimensions"),
    ],
)
def test_what_cannot_work_gets_a_message(explain, options, message):
    with pytest.raises(ConxpError, match=message):
        explain(**options)


def test_classes_in_another_order_are_noticed_and_can_be_given(explain, home, tmp_path):
    images = shutil.copytree(home / "images", tmp_path / "images")
    (images / "red").rename(images / "Amber")
    with pytest.raises(ConxpError, match="with the order BlueSky,green_field,Amber"):
        explain(images=images)
    run = explain(images=images, classes=["blue sky", "green field", "amber"], behaviors={})
    assert run.subject.accuracy[0] > 120


@pytest.mark.parametrize("eraser", ["ortho", "splice", "leace"])
def test_an_image_explained_later_gets_what_it_got_in_the_run(cli, home, tmp_path, eraser):
    assert cli("explain", "--eraser", eraser, "--size", 10, "--correct", "--out", tmp_path / "run")[0] == 0
    first = conxp.load_run(tmp_path / "run")
    behavior = max(first.behaviors, key=lambda behavior: behavior.explained)
    row = next(i for i, result in enumerate(behavior.results) if result.outcome == "explained")
    photo = shutil.copy(first.subject.images.item(behavior.rows[row]), tmp_path / "photo.png")

    later = ["--from", tmp_path / "run", "--model", "toy_nets:wide", "--out", tmp_path / "later"]
    assert cli("explain", *later, images=photo, shared=False)[0] == 0
    again = conxp.load_run(tmp_path / "later")
    (new,) = again.behaviors
    assert (new.predicted, new.words) == (behavior.predicted, behavior.words)
    assert list(new.results[0].cxps) == list(behavior.results[row].cxps)
    np.testing.assert_allclose(again.strengths(new)[0], first.strengths(behavior)[row], atol=1e-6)


def test_a_saved_run_imports_nothing_and_knows_its_model(cli, model, home, tmp_path, monkeypatch):
    weights, photo = shutil.copy(home / "wide.pt", tmp_path), home / "images" / "red" / "00.png"
    assert cli("explain", "--weights", weights, "--size", 4, "--limit", 2, "--out", tmp_path / "run")[0] == 0
    monkeypatch.delitem(sys.modules, "toy_nets")
    code, _, errors = cli("explain", "--from", tmp_path / "run", images=photo, shared=False)
    assert (code, "toy_nets" in sys.modules) == (1, False)
    assert "--model toy_nets:wide" in errors

    for layer, message in ("3", "head has changed"), ("1", "not the model of the run"):
        torch.save(model.state_dict() | {f"{layer}.bias": model[int(layer)].bias + 1}, weights)
        arguments = "--from", tmp_path / "run", "--model", "toy_nets:wide"
        assert message in cli("explain", *arguments, images=photo, shared=False)[2]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("form", FORMATS)
def test_an_exported_file_is_explained_as_its_module_and_only_onnx_is_loaded_unasked(
    cli, model, batch, home, tmp_path, form, monkeypatch
):
    path, photo = (
        exported(copy.deepcopy(model).eval(), form, tmp_path, batch[0][:5]),
        home / "images/red/00.png",
    )
    monkeypatch.chdir(tmp_path)
    assert "mean and std" in cli("explain", "--model", path, "--preprocess", "size=8", shared=False)[2]
    steps = "crop=none,mean=0,std=1" + ",size=8" * (form == "script")
    common = "--clip", f"local-dir:{home / 'clip'}", "--templates", "a {}", "--preprocess", steps
    asked = "--eraser", "presence", "--size", 6, "--limit", 3, "--correct", "--json"
    out = cli("explain", "--model", path.name, *common, *asked, "--out", "run", shared=False)[1]
    found = [
        [(b["vocabulary"], b["axps"]) for b in json.loads(o)["behaviors"]]
        for o in (out, cli("explain", *asked)[1])
    ]
    assert found[0] == found[1]

    monkeypatch.chdir(home)
    later = "explain", "--from", tmp_path / "run"
    assert cli(*later, "--model", path, images=photo, shared=False)[0] == 0
    for loader in "torch.jit._serialization.load", "torch.export.load":
        monkeypatch.setattr(loader, lambda *_: pytest.fail("a saved run loaded it"))
    code, _, errors = cli(*later, images=photo, shared=False)
    assert code == 0 if form == "onnx" else "Name its model again" in errors


def test_a_name_that_a_saved_run_may_load_leads_to_no_other_format(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "net.onnx", "timm:net", "toy_nets:wide.onnx":
        with warnings.catch_warnings(action="ignore"):
            torchscript.script(model).save(name)
        assert not runs_code(name)
        with pytest.raises(ConxpError):
            load_model(name)


def test_zero_shot_runs_take_new_images_too(explain, home, tmp_path):
    run = explain(None, preprocess=None, size=8, limit=5, behaviors={"one": [3]})
    moved = f"local-dir:{shutil.copytree(home / 'clip', tmp_path / 'clip')}"
    for name in None, moved:
        later = conxp.explain_model(name, run.subject.images.item(3), from_run=run)
        assert list(later.behaviors[0].results[0].axps) == list(run.behaviors[0].results[0].axps)


def test_zero_shot_clip_takes_other_preprocessing_and_keeps_it_for_new_images(explain, home):
    import open_clip

    model = open_clip.create_model(f"local-dir:{home / 'clip'}").eval()
    steps = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])
    for given, again in ("crop=none,mean=0,std=1,interpolation=bilinear", None), (steps, steps):
        run = explain(None, preprocess=given, size=8, behaviors={})
        expected = model.encode_image(steps(run.subject.images.open(3))[None], normalize=True).detach()
        later = conxp.explain_model(None, run.subject.images.item(3), from_run=run, preprocess=again, limit=1)
        for features in run.subject.features[3:4], later.subject.features:
            np.testing.assert_allclose(features, expected, atol=1e-5)
    with pytest.raises(ConxpError, match="not the model of the run"):
        conxp.explain_model(None, run.subject.images.item(3), from_run=run)
    with pytest.raises(ConxpError, match=r"fails on images of shape \[3, 32, 32\]"):
        explain(None, preprocess="size=32")


def test_a_damaged_file_among_new_images_is_named(explain, home, tmp_path, capsys):
    run = explain(None, preprocess=None, size=8, behaviors={})
    shutil.copy(home / "images" / "red" / "00.png", tmp_path)
    (tmp_path / "cut.png").touch()
    later = conxp.explain_model(None, tmp_path, from_run=run, limit=2, progress=True)
    assert later.subject.images.names == ("00.png",)
    assert "Files skipped: 1\n  cut.png: not an image" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("made", "asked", "message"),
    [
        ({"concepts": WORDS}, {"size": 4}, "decides size"),
        ({"size": 8}, {"size": 40}, "keeps only 24 words"),
        ({"size": 8}, {"weights": "best.pt"}, "takes no --weights"),
    ],
)
def test_what_a_saved_run_cannot_honour_is_refused(explain, made, asked, message):
    run = replace(explain(None, preprocess=None, limit=2, correct=True, **made), behaviors=())
    with pytest.raises(ConxpError, match=message):
        conxp.explain_model(None, run.subject.images.item(3), from_run=run, **asked)


@pytest.mark.parametrize("zero_shot", [False, True])
def test_a_saved_paper_run_takes_new_images_by_its_own_maps(explain, model, tmp_path, zero_shot):
    given = {"preprocess": None} if zero_shot else {}
    made = explain(
        None if zero_shot else model, paper=True, size=20, limit=2, out=tmp_path, report=False, **given
    )
    behavior, images = made.behaviors[0], made.subject.images
    row, again = (
        behavior.rows[0],
        {} if zero_shot else {"preprocess": made.subject.classifier.encoder.load()[1]},
    )
    new = conxp.explain_model(None if zero_shot else model, images.item(row), from_run=tmp_path, **again)
    assert np.allclose(new.subject.features[0], made.subject.features[row], atol=1e-4)
    assert new.subject.predictions[0] == made.subject.predictions[row]
    assert list(new.behaviors[0].results[0].cxps) == list(behavior.results[0].cxps)


def test_paper_mode_saves_a_relu_head(explain, batch, home, tmp_path):
    options = {"layer": "2", "size": 8, "limit": 2, "correct": True, "report": False}
    run = explain(trained("build", batch, home), paper=True, out=tmp_path, **options)
    features = torch.tensor(run.subject.features).double()
    assert torch.equal(conxp.load_run(tmp_path).subject.head(features), run.subject.head(features))


def test_paper_mode_takes_the_round_trip_and_the_papers_images(explain, model, batch, tmp_path):
    explain(paper=True, size=20, limit=6, correct=True, out=tmp_path)
    run = conxp.load_run(tmp_path)
    subject, behavior = run.subject, run.behaviors[0]
    assert subject.features.shape == (135, 48) and not subject.center.any()
    assert (subject.predictions == model(batch[0]).argmax(1).numpy()).all()
    assert {finding.guarantee for finding in behavior.axps + behavior.cxps} == {"assumed"}
    assert (np.diff(np.abs(subject.features @ run.pool.concepts.vectors[run.order].T).mean(0)) < 1e-7).all()
    for eraser in "ortho", "splice", "leace":
        oracles = run.oracles(replace(behavior, settings=run.settings.changed(eraser=eraser)))
        for oracle in oracles:
            assert oracle(np.repeat([[True], [False]], 20, 1)).tolist() == [True, False]


def test_the_vocabulary_test_counts_the_answers_that_erasing_everything_changes(cli, explain, tmp_path):
    files = "--out", tmp_path / "words.txt", "--plot", tmp_path / "alpha.svg"
    code, out, _ = cli("vocab", "--eraser", "leace", "--alpha", 0.3, "--max-size", 20, "--json", *files)
    study = json.loads(out)
    alphas, size = study["curves"]["leace"]["alphas"], study["size"]
    assert code == 0 and b"<svg" in (tmp_path / "alpha.svg").read_bytes()
    assert alphas[str(size)] >= 0.3 > max((a for n, a in alphas.items() if int(n) < size), default=0)
    run = explain(concepts=tmp_path / "words.txt", eraser="leace", limit=1, behaviors={"all": np.arange(135)})
    assert 1 - run.behaviors[0].survivors / 135 == pytest.approx(alphas[str(size)])
    assert "pass --overwrite" in cli("vocab", *files)[2]


def test_the_base_list_is_cut_to_the_lexicon_and_keeps_its_order(explain):
    options = {"base": [*WORDS, "red"], "lexicon": ["Red", *WORDS[:6]], "order": "frequency", "max_size": 2}
    study = explain(function=conxp.study_vocabulary, rarest_first=True, **options)
    assert list(study.steps.values())[:2] == [9, 7]
    assert len(study.words) > 1
    assert list(study.words) == [word for word in WORDS[5::-1] if word in study.words]


def test_of_two_similar_words_the_later_goes():
    vectors = np.random.default_rng(0).normal(size=(1500, 5))
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = [bool((units[:i] @ units[i] > 0.99).any()) for i in range(1500)]
    assert near_duplicates(vectors, 0.99).tolist() == expected
    assert 0 < sum(expected) < 1500


def test_a_lexicon_in_core_wordnets_form_gives_each_senses_word(tmp_path):
    senses = "n [fire_engine%1:06:00::] [fire engine] truck", "v [gallop%2:38:00::] [gallop]"
    (tmp_path / "core.txt").write_text("\n".join(senses))
    assert read_lexicon(tmp_path / "core.txt") == {"fire engine", "gallop"}
    assert read_lexicon(tmp_path / "core.txt", verbs=False) == {"fire engine"}


def test_core_wordnet_is_read_as_published(data):
    words = read_lexicon(data / "words" / "core-wordnet.txt")
    assert {"able", "dog"} <= words and "the" not in words and len(words) > 3000
    without_verbs = read_lexicon(data / "words" / "core-wordnet.txt", verbs=False)
    assert "sit" in words - without_verbs
    assert set((data / "words" / "paper-rival10.txt").read_text().split()) <= without_verbs


@pytest.mark.parametrize(("images", "features"), [(60, 8), (25, 40)])
def test_the_maps_quality_is_that_of_refitting_without_each_image(images, features, monkeypatch):
    monkeypatch.setattr(alignment, "PENALTIES", np.array([0.3]))
    random = np.random.default_rng(0)
    x = random.normal(size=(images, features)) + 2
    y = x @ random.normal(size=(features, 3)) + random.normal(size=(images, 3))
    ridge = Ridge(0.3 * x.var(0).sum() * images / min(images, features))
    fitted = alignment.fit_ridge(x, y)
    np.testing.assert_allclose(fitted(x), ridge.fit(x, y).predict(x), atol=1e-8)
    others = ~np.eye(images, dtype=bool)
    errors = np.array(
        [y[i] - ridge.fit(x[rest], y[rest]).predict(x[[i]])[0] for i, rest in enumerate(others)]
    )
    np.testing.assert_allclose(fitted.quality_along(np.eye(3)), 1 - (errors**2).mean(0) / y.var(0))


@pytest.mark.parametrize("method", ["learned", "lstsq"])
def test_both_maps_back_undo_a_map_that_loses_nothing(method):
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 6)) + 1
    embeddings = features @ random.normal(size=(6, 9)) - 2
    forward = alignment.fit_ridge(features, embeddings)
    back = alignment.map_back(forward, features, embeddings, method)
    np.testing.assert_allclose(back(forward(features)), features, atol=0.01)


def test_the_cav_checks_tell_a_clean_erasure_from_a_bad_one():
    present = np.random.default_rng(0).random((600, 3)) < 0.3
    features, tags = present.astype(float), Tags(("a", "b", "c"), present, "")

    def figures(edit):
        check = sanity_checks(features, tags, edit)[0]
        return pytest.approx((check.round_trip, check.lowered, check.fall, check.disturbed), abs=0.01)

    assert figures(lambda x, kept: x * kept) == (0, 1, 1, 0)
    assert figures(lambda x, kept: x / 2) == (0.5, 0, 0, 0.5)
    assert figures(lambda x, kept: x * kept.all()) == (0, 1, 1, 1)


def test_tags_are_read_as_people_write_them(tmp_path):
    names, path = ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"], tmp_path / "tags.csv"
    path.write_text("File;Tag;Present\nC:\\data\\cat\\1.jpg;Fur;yes\n2.JPG;ears;1\ndog/1.jpg;fur;0\n")
    tags = read_tags(path, names)
    assert (tags.words, tags.present.astype(int).tolist()) == (("ears", "fur"), [[0, 1], [1, 0], [0, 0]])
    for row, message in ("1.jpg,fur", "several of the images"), ("3.jpg,fur", "not among the images"):
        path.write_text(f"path,concept\n{row}\n")
        with pytest.raises(ConxpError, match=f"line 2: .*{message}"):
            read_tags(path, names)


def test_the_sanity_command_says_where_its_tags_come_from(cli, tmp_path):
    assert "model-labelled" in cli("sanity", "--size", 3)[1]
    rows = "".join(f"red/{number:02}.png,rust\n" for number in range(45))
    (tmp_path / "tags.csv").write_text(f"path,concept\n{rows}")
    result = json.loads(cli("sanity", "--tags", tmp_path / "tags.csv", "--json")[1])
    assert [(check["word"], check["round_trip"]) for check in result["checks"]["ours"]] == [("rust", 0)]
    assert result["medians"]["paper, learned"]["round_trip"] > 0


def test_tags_are_read_before_any_image_is_embedded(explain, tmp_path, monkeypatch):
    monkeypatch.setattr("conxp.jobs.sanity.embed_inputs", None)
    with pytest.raises(ConxpError, match=r"Cannot read .*absent\.csv"):
        explain(function=conxp.check_erasure, tags=tmp_path / "absent.csv")


def test_the_tags_of_a_damaged_image_are_skipped_with_it(explain, home, tmp_path):
    images, tags = shutil.copytree(home / "images", tmp_path / "images"), tmp_path / "tags.csv"
    rows = "path,concept\n" + "".join(f"red/{number:02}.png,rust\n" for number in range(45))
    tags.write_text(rows)
    whole = explain(images=images, function=conxp.check_erasure, tags=tags)
    (images / "BlueSky" / "0.png").touch()
    tags.write_text(rows + "BlueSky/0.png,rust\n")
    assert explain(images=images, function=conxp.check_erasure, tags=tags) == whole
