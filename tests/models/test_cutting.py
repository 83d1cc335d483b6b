"""Finding the last affine map, whatever holds it. The judge is the whole model, run by its own library."""

import pickle
import warnings

import pytest
import timm
import torch
import torchscript
import torchvision
from torch import nn
from zoo import (
    BATCH,
    FORMATS,
    HEADS,
    NO_ONNX,
    Net,
    assert_same_answers,
    build,
    exported,
    linear,
    logits_of,
    opened,
    pooled,
    run_file,
)

from conxp import ConxpError
from conxp.models.loading.libraries import load_model

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.mark.parametrize("kind", HEADS)
def test_any_affine_head_becomes_one_linear_layer(kind):
    _, head, features = opened(model := build(kind))
    assert type(head) is nn.Linear
    assert_same_answers(head(features), logits_of(model(BATCH)))
    widths = {
        "averaged": 12,
        "mirrored": 12,
        "convolution of the whole map": 384,
        "features first": 5,
        "clipped": 9,
    }
    assert features.shape[1] == widths.get(kind, 6)


@pytest.mark.parametrize(
    ("form", "kind"),
    [(form, kind) for form in ("script", "onnx") for kind in HEADS if form != "onnx" or kind not in NO_ONNX]
    + [("program", "averaged"), ("program", "second head")],
)
def test_an_exported_model_is_cut_as_its_module_is(form, kind, tmp_path):
    path = exported(model := build(kind), form, tmp_path)
    classifier, head, features = opened(path)
    assert_same_answers(head(features), run_file(path))
    if kind != "averaged":  # an exporter may fold a normalisation into the weights after it
        torch.testing.assert_close(features, opened(model)[2], atol=1e-5, rtol=1e-5)
    sent = pickle.loads(pickle.dumps(classifier.encoder.load()[0]))
    torch.testing.assert_close(sent(BATCH).double(), features)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deit_tiny_distilled_patch16_224", {"img_size": 64, "depth": 1}),
        ("levit_128s", {"img_size": 64, "depth": (1, 1, 1)}),
        ("repvit_m0_9", {"depth": (1, 1, 1, 1)}),
        ("dla46_c", {}),
        ("dpn48b", {}),
        ("squeezenet1_1", None),
    ],
)
def test_a_sample_of_the_libraries_models(name, options):
    torch.manual_seed(0)
    create = torchvision.models.get_model if options is None else timm.create_model
    model, batch = create(name, num_classes=5, **options or {}).eval(), torch.randn(4, 3, 64, 64)
    _, head, features = opened(model, batch)
    assert type(head) is nn.Linear and features.shape[1] > 100
    torch.testing.assert_close(head(features).float(), model(batch), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "layer"), [("features first", "neck"), ("second head", "body"), ("pruned", "body")]
)
def test_a_named_layer_leads_to_the_right_output(kind, layer):
    _, head, features = opened(model := build(kind), layer=layer)
    assert_same_answers(head(features), logits_of(model(BATCH)))


@pytest.mark.parametrize(
    "end",
    [
        lambda net, grid: net.fc(grid).amax((2, 3)),
        lambda net, grid: pooled(net.fc(grid)).clamp(-99, 99).softmax(1),
        lambda net, grid: pooled(net.fc(grid)) * pooled(grid)[:, :1],
        lambda net, grid: pooled(net.fc(grid)) + pooled(grid)[:, :3],
        lambda net, grid: (logits := pooled(net.fc(grid))) - logits.mean(0),
        lambda net, grid: nn.functional.dropout(pooled(net.fc(grid))),
    ],
)
def test_what_is_not_affine_in_the_features_is_refused(end):
    with pytest.raises(ConxpError, match="do not reproduce its logits"):
        opened(Net(end, fc=nn.Conv2d(6, 3, 1)))


def test_a_ruled_out_class_keeps_its_weights():
    model = linear(then=lambda logits: logits / 2 + torch.tensor([0, 0, -1e12]))
    assert torch.equal(opened(model)[1].weight, model.fc.weight.double() / 2)


def test_a_callers_inference_mode_changes_nothing():
    model = build("averaged")
    with torch.inference_mode():
        _, head, features = opened(model, BATCH.clone())
    assert_same_answers(head(features.clone()), logits_of(model(BATCH)))


def wide(end, fc):
    return Net(lambda net, grid: end(net.fc, net.wide(grid).tanh()), wide=nn.Conv2d(6, 70, 1), fc=fc).eval()


@pytest.mark.parametrize(
    ("end", "fc"),
    [
        (lambda fc, grid: fc(pooled(grid)) / 2, nn.Linear(70, 20)),
        (lambda fc, grid: fc(pooled(grid)).tanh(), nn.Linear(70, 20)),
        (lambda fc, grid: pooled(fc(grid)), nn.Conv2d(70, 20, 1)),
        (lambda fc, grid: pooled(fc(grid).relu()), nn.Conv2d(70, 20, 1)),
        (lambda fc, grid: pooled(grid) @ nn.functional.normalize(fc.weight).T, nn.Linear(70, 20)),
    ],
)
def test_a_probe_never_gets_the_scores_of_other_classes(end, fc):
    model = wide(end, fc)
    expected = pooled(model.wide(model.body(BATCH)).tanh())
    torch.testing.assert_close(opened(model, probe=True)[2].float(), expected)


def test_a_probe_gets_an_embedding_whole():
    model = wide(lambda fc, grid: pooled(grid) @ fc.weight.T, nn.Linear(70, 64))
    torch.testing.assert_close(opened(model, probe=True)[2].float(), model(BATCH))


def test_exported_models_are_taken_as_objects_and_left_alone(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(784, 3))
    scripted, model = torchscript.script(model), model.eval()
    program = torch.export.export(model, (BATCH[:2],))
    free = {"dynamic_axes": {"x": {0: "batch"}}}
    path = exported(model, "onnx", tmp_path, **free)
    session, proto = (
        pytest.importorskip("onnxruntime").InferenceSession(path),
        pytest.importorskip("onnx").load(path),
    )
    frozen = torchscript.freeze(torchscript.script(model))
    inside = nn.Sequential(torchscript.script(model[:3]), model[4])
    for given in scripted, frozen, inside, program, program.module(), session, proto:
        classifier, head, features = opened(given)
        assert_same_answers(head(features), logits_of(model(BATCH)))
        assert classifier.fingerprint == opened(given)[0].fingerprint
    assert scripted.training
    before = opened(scripted)[0].fingerprint
    model[0].bias.data += 1
    assert opened(scripted)[0].fingerprint != before


def test_an_onnx_model_may_take_bytes_with_channels_last_and_name_its_classes(tmp_path):
    class Keras(nn.Sequential):
        def forward(self, pixels):
            return super().forward(pixels.permute(0, 3, 1, 2) / 255)

    model, pixels = Keras(linear()).eval(), (BATCH.sigmoid() * 255).round()
    path = exported(model, "onnx", tmp_path, pixels[:2].permute(0, 2, 3, 1).byte())
    _, head, features = opened(path, pixels)
    assert_same_answers(head(features), logits_of(model[0](pixels / 255)))

    onnx = pytest.importorskip("onnx")
    about = {"task": "classify", "imgsz": "[16, 16]", "names": "{0: 'ant', 1: 'bee', 2: 'fly'}"}
    onnx.helper.set_model_props(proto := onnx.load(path), about)
    loaded = load_model(proto)
    assert loaded.classes == ["ant", "bee", "fly"] and "16×16 (bilinear), mean 0/0/0" in repr(
        loaded.preprocess
    )


@pytest.mark.parametrize("form", FORMATS)
def test_what_is_wrong_with_an_exported_model_is_named(form, tmp_path):
    path = exported(linear(), form, tmp_path)
    for options, message in ({"layer": "body"}, "no layers to name"), ({"weights": path}, "its own weights"):
        with pytest.raises(ConxpError, match=message):
            opened(path, **options)
    with pytest.raises(ConxpError, match=r"fails on images of shape \[1, 16, 16\]"):
        opened(path, BATCH[:, :1])
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ConxpError, match=r"Cannot load|--weights"):
        opened(path)


def test_a_model_exported_while_training_is_refused():
    model = linear(nn.Sequential(nn.Dropout(), nn.Linear(6, 3)))
    with warnings.catch_warnings(action="ignore"), pytest.raises(ConxpError, match="training mode"):
        opened(torchscript.trace(model, BATCH))


def test_a_program_for_one_image_is_refused_if_it_was_exported_while_training():
    model = nn.Sequential(nn.BatchNorm2d(3), linear()).train()
    with pytest.raises(ConxpError, match="training mode"):
        opened(torch.export.export(model, (BATCH[:1],)))
    opened(torch.export.export(model.eval(), (BATCH[:1],)))
