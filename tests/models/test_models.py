"""Loading, cutting and naming a user's model. The expected logits always come from the whole model."""

import argparse
import collections
import copy
import datetime
import pathlib
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from conxp.data.classes import class_names
from conxp.errors import ConxpError
from conxp.models.answers.outputs import match_outputs, require_plausible_order
from conxp.models.cutting.splitting import split
from conxp.models.encoders import evaluating
from conxp.models.loading import checkpoints
from conxp.models.loading.libraries import load_model
from conxp.models.loading.preprocessing import overridden

BATCH = torch.randn(5, 3, 32, 32, generator=torch.Generator().manual_seed(0))
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8))


class Net(nn.Module):
    """As tutorials write them: functions between the layers, and a last step after the logits."""

    def __init__(self, classes=4, last=lambda logits: logits):
        super().__init__()
        self.conv, self.norm, self.pool = nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.AdaptiveAvgPool2d(2)
        self.fc1, self.drop, self.fc2 = nn.Linear(24, 16), nn.Dropout(), nn.Linear(16, classes)
        self.last = last

    def forward(self, x):
        x = self.pool(self.norm(self.conv(x))).flatten(1)
        return self.last(self.fc2(self.drop(torch.relu(self.fc1(x)))))


def both_ways(model, layer=None, batch=BATCH):
    """The halves, their logits and the model's own, on other images than those that checked the cut."""
    halves = split(model, batch[:2], None, "the model", layer)
    encoder, _ = halves.encoder.load()
    with evaluating(encoder, torch.device("cpu")):
        return halves, halves.head(encoder(batch[2:]).flatten(1).double()).float(), model(batch[2:])


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_small_050", "convnext_atto", "test_vit"])
def test_timm_models_are_cut_at_their_last_linear_layer(name):
    import timm

    model = timm.create_model(name, **{"img_size": 32} if "vit" in name else {})
    halves, ours, theirs = both_ways(model)
    assert type(halves.head) is nn.Linear
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_vgg19_is_cut_at_its_last_layer_or_inside_its_classifier():
    from torchvision.models import vgg19

    model = vgg19(init_weights=False, num_classes=10)
    for layer, kinds in (None, [nn.Linear]), ("classifier.1", [nn.Sequential, nn.Linear, nn.ReLU, nn.Linear]):
        halves, ours, theirs = both_ways(model, layer, BATCH[:3])
        assert [type(module) for module in halves.head.modules()] == kinds
        torch.testing.assert_close(ours, theirs)


def test_a_hugging_face_classifier_is_cut_and_names_its_classes():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=32, id2label={0: "dog", 1: "cat"}, **sizes)
    model = load_model(transformers.ViTForImageClassification(config))
    _, ours, theirs = both_ways(model.module)
    assert list(model.classes) == ["dog", "cat"]
    torch.testing.assert_close(ours, theirs.logits)


@pytest.mark.parametrize("layer", [None, "fc1", "pool", "norm"])
def test_a_named_layer_gives_a_head_with_the_functions_between_layers(layer):
    _, ours, theirs = both_ways(Net(), layer)
    torch.testing.assert_close(ours, theirs)


def test_a_pooled_layer_of_a_resnet_still_gives_a_linear_head():
    from torchvision.models import resnet18

    halves, ours, theirs = both_ways(resnet18(), "avgpool")
    assert type(halves.head) is nn.Linear
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_a_last_softmax_is_dropped_and_a_single_logit_becomes_two():
    _, ours, theirs = both_ways(Net(last=lambda logits: logits.log_softmax(1)))
    torch.testing.assert_close(ours.log_softmax(1), theirs)
    _, ours, theirs = both_ways(Net(1, last=lambda logits: logits.sigmoid().squeeze(1)))
    torch.testing.assert_close(ours.softmax(1)[:, 1], theirs)


def test_a_hook_on_the_last_layer_stays_and_is_linear_only_if_its_steps_are():
    for step, linear in (torch.fliplr, True), (torch.relu, False):
        model = Net()
        model.fc2.register_forward_hook(lambda layer, inputs, logits, step=step: step(logits))
        halves, ours, theirs = both_ways(model)
        assert isinstance(halves.head, nn.Linear) == linear
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("bias", [30, -1e12])
@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_a_class_that_is_sure_or_ruled_out_hides_no_step_after_the_last_layer(last, bias):
    model = Net(last=lambda logits: last(logits + torch.arange(4)))
    model.fc2.bias.data[0] = bias
    torch.testing.assert_close(both_ways(model)[0].head.bias, model.fc2.bias.double() + torch.arange(4))


def probed(model, batch=BATCH, classes=0):
    encoder, _ = split(model, batch[:2], None, "net", needs_head=False, classes=classes).encoder.load()
    with evaluating(encoder, torch.device("cpu")):
        return encoder(batch)


def test_a_probe_gets_features_and_never_scores():
    scaled = Net(7, lambda logits: logits / 2).eval()
    scaled.fc1.register_forward_hook(lambda layer, inputs, output: setattr(layer, "gave", output))
    close = partial(torch.testing.assert_close, atol=1e-4, rtol=1e-4)
    scaled.fc2 = nn.ModuleList([scaled.fc2, nn.Sequential(nn.Linear(16, 2), nn.Linear(2, 7))])
    scaled.fc2.forward = lambda features: sum(branch(features) for branch in scaled.fc2)  # as under LoRA
    close(probed(scaled, classes=7), scaled.fc1.gave.relu())
    backbone = Net(40, torch.tanh).eval()
    close(probed(backbone, classes=7), backbone(BATCH))
    with pytest.raises(ConxpError, match=r"scores for classes.*--layer"):
        probed(Net(40, lambda features: features.view(-1, 5, 8).amax(2).softmax(1)))


def test_cutting_leaves_the_model_as_it_was():
    model = Net().train()
    model.norm.eval()
    before = copy.deepcopy(model.state_dict())
    both_ways(model, "pool")
    assert (model.training, model.drop.training, model.norm.training) == (True, True, False)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(p.requires_grad for p in model.parameters())
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_cuts_that_change_the_logits_are_refused():
    from torchvision.models import resnet18

    with pytest.raises(ConxpError, match="do not reproduce its logits"):
        both_ways(Net(last=lambda logits: logits.square()))
    with pytest.raises(ConxpError, match="do not reproduce its logits"):
        both_ways(resnet18(), "layer4.1.conv1")  # the skip connection passes by it
    with pytest.raises(ConxpError, match="Did you mean 'pool'"):
        both_ways(Net(), "pol")
    with pytest.raises(ConxpError, match="the limit is 8,192"):
        both_ways(Net(), "conv", torch.randn(3, 3, 64, 64))
    with pytest.raises(ConxpError, match=r"fails on images of shape \[1, 32, 32\]"):
        both_ways(Net(), None, BATCH[:, :1])
    with pytest.raises(ConxpError, match="NaN"):
        both_ways(Net(last=lambda logits: logits * torch.nan))


def test_a_new_head_keeps_the_fingerprint_and_any_other_change_does_not():
    import timm

    def fingerprint(layer=None, **options):
        return split(model, BATCH[:2], None, "model", layer, **options).encoder.fingerprint

    model = timm.create_model("test_resnet")
    first = fingerprint()
    model.reset_classifier(3)
    assert fingerprint() == fingerprint(needs_head=False) == first
    assert fingerprint("layer4") != first
    model.layer4[0].conv1.weight.data[0, 0, 0, 0] += 1
    assert fingerprint() != first


def load_weights(module, path, name, **options):
    return checkpoints.load_weights(module, checkpoints.read_checkpoint(path), name, **options)


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: prefixed(state, "module."),
        lambda state: {"state_dict": prefixed(state, "model._orig_mod.") | {"loss.weight": torch.ones(3)}},
        lambda state: {"optimizer": {"state": {0: {"step": torch.ones(1)}}}, "net": state},
        lambda state: {"model": state, "args": argparse.Namespace(lr=0.1), "best": np.float64(0.9)},
        lambda state: {
            "state_dict": prefixed(state, "model."),
            "hyper_parameters": collections.UserDict(data=pathlib.Path("x"), day=datetime.date(2020, 1, 1)),
            "history": collections.defaultdict(list, loss=[np.arange(3.0)]),
            "loss": nn.CrossEntropyLoss(),
        },
        lambda state: {key.replace("fc2.", "fc2.1."): value for key, value in state.items()},
    ],
)
def test_checkpoints_load_as_people_save_them(wrap, tmp_path):
    trained, fresh = Net(3).eval(), Net(1000)
    torch.save(wrap(trained.state_dict()), tmp_path / "best.pth.tar")
    load_weights(fresh, tmp_path / "best.pth.tar", "Net")
    assert torch.equal(fresh.eval()(BATCH), trained(BATCH))


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_name_and_weights_need_no_download_and_bring_the_librarys_preprocessing(library, tmp_path):
    from torchvision.models import resnet18

    trained = resnet18(num_classes=2).eval()
    save_file(trained.state_dict(), tmp_path / "model.safetensors")
    model = load_model(f"{library}:resnet18", tmp_path / "model.safetensors")
    torch.testing.assert_close(model.module.eval()(BATCH), trained(BATCH))
    assert ("bicubic" if library == "timm" else "87.5% at 224×224 (bilinear)") in repr(model.preprocess)


@pytest.mark.parametrize(
    "names",
    [
        {"class_to_idx": {"ant": 1, "bee": 0}},
        {"idx_to_class": {1: "ant", 0: "bee"}},
        {"config": {"id2label": {"1": "ant", "0": "bee"}}},
        {"classes": np.array(["bee", "ant"])},
    ],
)
def test_a_checkpoint_gives_its_class_names(names, tmp_path):
    torch.save({"model": Net(2).state_dict()} | names, tmp_path / "net.pt")
    assert load_weights(Net(), tmp_path / "net.pt", "Net").classes == ["bee", "ant"]


@pytest.mark.parametrize("nested", [True, False])
def test_of_two_sets_of_weights_the_one_used_is_named_and_can_be_chosen(nested, tmp_path):
    nets, fresh, path = {"model": Net().eval(), "ema": Net().eval()}, Net().eval(), tmp_path / "net.pt"
    torch.save(
        {k: n.state_dict() for k, n in nets.items()} if nested else nn.ModuleDict(nets).state_dict(), path
    )
    (note,) = load_weights(fresh, path, "Net").notes
    assert "under 'model'" in note and "net.pt#ema" in note
    assert torch.equal(fresh(BATCH), nets["model"](BATCH))
    assert not load_weights(fresh, f"{path}#ema", "Net").notes
    assert torch.equal(fresh(BATCH), nets["ema"](BATCH))
    with pytest.raises(ConxpError, match="only under 'model', 'ema'"):
        load_weights(fresh, f"{path}#best", "Net")


def test_what_is_left_out_of_a_checkpoint_or_taken_for_dropout_is_named(tmp_path):
    state = {key.replace("fc2.", "fc2.1."): value for key, value in Net().state_dict().items()}
    torch.save(prefixed(state, "model.") | {"prior": torch.ones(4)}, tmp_path / "net.pt")
    left_out, head = load_weights(Net(), tmp_path / "net.pt", "Net").notes
    assert "prior" in left_out and "dropout" in head


def test_a_backbone_under_a_probe_keeps_its_own_last_layer(tmp_path):
    trained, fresh = Net(last=torch.tanh).eval(), Net(last=torch.tanh).eval()
    torch.save(trained.state_dict(), tmp_path / "net.pt")
    load_weights(fresh, tmp_path / "net.pt", "Net", needs_head=False)
    assert torch.equal(fresh(BATCH), trained(BATCH))


def test_a_googlenet_rescales_its_input_only_if_it_began_from_torchvisions_weights(tmp_path):
    from torchvision.models import googlenet

    trained = googlenet(num_classes=2, aux_logits=False, init_weights=False)
    trained(BATCH)
    torch.save(trained.state_dict(), tmp_path / "net.pt")
    with pytest.raises(ConxpError, match=r"transform_input.*googlenet\.IMAGENET1K_V1.*googlenet\.scratch"):
        load_model("torchvision:googlenet", tmp_path / "net.pt")
    for tag, trained.transform_input in ("IMAGENET1K_V1", True), ("scratch", False):
        loaded = load_model(f"torchvision:googlenet.{tag}", tmp_path / "net.pt").module
        assert torch.equal(loaded.eval()(BATCH), trained.eval()(BATCH))


def test_a_hugging_face_backbone_is_not_given_a_random_head(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    transformers.ViTModel(transformers.ViTConfig(image_size=32, **sizes)).save_pretrained(tmp_path)
    with pytest.raises(ConxpError, match="no trained weights for classifier"):
        load_model(f"hf:{tmp_path}")
    load_model(f"hf:{tmp_path}", needs_head=False)


def test_unusable_checkpoints_are_named(tmp_path):
    state, path = Net().state_dict(), tmp_path / "net.pt"
    for content, message in [
        (nn.Linear(2, 2).state_dict(), "missing, such as conv.weight"),
        (state | {"fc1.weight": torch.ones(3, 3)}, "1 of another shape, such as fc1.weight"),
        (prefixed(state, "body.") | {"head.weight": torch.ones(2, 4)}, "architecture, such as head.weight"),
        (state | {"fc1.bias": torch.full([16], torch.nan)}, "NaN in fc1.bias"),
        ([1, 2], "holds no weights"),
        (nn.Linear(2, 2), "whole pickled model"),
        ({"model": nn.Linear(2, 2), "best": torch.ones(1)}, "whole pickled model"),
    ]:
        torch.save(content, path)
        with pytest.raises(ConxpError, match=message):
            load_weights(Net(), path, "Net")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ConxpError, match="cut short"):
        load_weights(Net(), path, "Net")


def test_a_function_gives_a_model_and_its_preprocessing(tmp_path, monkeypatch):
    source = "import torch\ndef build(): return torch.nn.DataParallel(torch.nn.Linear(2, 3)), len\n"
    (tmp_path / "my_classifier.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with warnings.catch_warnings(action="ignore"):
        model = load_model("my_classifier:build")
    assert (type(model.module), model.preprocess) == (nn.Linear, len)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet18", "as in timm:resnet18"),
        ("timm:resnet81", "Did you mean timm:resnet"),
        ("torchvision:resnet18.best", "IMAGENET1K_V1"),
        ("no_such_module:build", "Cannot import"),
        ("torch.nn:Linear", "with no arguments"),
        ("os:getcwd", "must return a torch.nn.Module"),
    ],
)
def test_unusable_names_are_explained(name, message):
    with pytest.raises(ConxpError, match=message):
        load_model(name)


def test_no_network_gets_a_message(monkeypatch):
    def offline(*arguments, **options):
        raise OSError("Name or service not known")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    with pytest.raises(ConxpError, match="needs a network"):
        load_model("torchvision:squeezenet1_1")


def test_preprocessing_can_be_overridden_in_part():
    from torchvision import transforms

    own = overridden(None, "size=224,mean=0.1/0.2/0.3,std=0.5")
    steps = [transforms.Resize((32, 48)), transforms.ToTensor(), transforms.Normalize([0.1, 0.2, 0.3], 0.5)]
    assert torch.equal(overridden(own, "size=32x48, crop=none")(PICTURE), transforms.Compose(steps)(PICTURE))
    assert overridden(own, "size=1x28x28")(PICTURE).shape == (1, 28, 28)
    with pytest.raises(ConxpError, match="cannot be changed in part"):
        overridden(transforms.Compose(steps), "size=32")
    for text in "size=0", "size=8,std=0", "size=8,mean=nan", "side=8", "mean=0.5", "size=8,mean=1,2,3":
        with pytest.raises(ConxpError, match="size=64"):
            overridden(None, text)


def test_wordnet_folders_find_their_outputs_among_all_thousand():
    outputs = match_outputs(1000, ["n03417042", "n01440764", "golf_ball"], imagenet=True)
    assert outputs.of_class == (569, 0, 574)
    assert (len(set(class_names(outputs.names))), outputs.names[569]) == (1000, "garbage truck")


def test_outputs_follow_the_users_list_and_then_the_models():
    classes = ["AnnualCrop", "Forest"]
    assert match_outputs(3, classes, ["river", "forest", "annual crop"], ["a", "b", "c"]).of_class == (2, 1)
    assert match_outputs(2, classes, own=["Forest", "Annual_Crop"]).of_class == (1, 0)
    assert match_outputs(2, classes, imagenet=True).assumed
    assert match_outputs(2, ["0", "1"], ["1", "0"]).of_class == (1, 0)
    assert match_outputs(2, ["0", "1"], own=["dog", "cat"]).names == ("dog", "cat")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, ["a", "b"]), "3 outputs, but the images have 2 classes"),
        ((3, ["a", "b"], ["a", "b"]), "--classes names 2"),
        ((2, ["a", "b"], ["a", "c"]), "no output for b"),
        ((1000, ["truck", "tench"], (), (), True), "no output for truck.*--probe"),
        ((1000, ["crane"], (), (), True), "could be"),
    ],
)
def test_outputs_are_never_guessed(arguments, message):
    with pytest.raises(ConxpError, match=message):
        match_outputs(*arguments)


def test_an_assumed_order_that_the_predictions_contradict_is_refused():
    outputs, labels = match_outputs(4, list("abcd")), np.arange(200) % 4
    with pytest.raises(ConxpError, match="50%, but would be 100% with the order a,c,b,d"):
        require_plausible_order(outputs, labels, np.array([0, 2, 1, 3])[labels])
    for predictions in labels, np.random.default_rng(0).integers(0, 4, 200), 0 * labels:
        require_plausible_order(outputs, labels, predictions)
