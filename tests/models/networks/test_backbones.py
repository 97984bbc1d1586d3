import pickle
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from monai.networks.nets import ResNetFeatures
from safetensors.torch import save_file

from napari_lungai import Refusal
from napari_lungai.models.benchmark_classifier import (
    ClassifierEnsemble,
    FoldClassifier,
    extract_features,
    load_classifier,
)
from napari_lungai.models.inputs.nodule_patch import NodulePatch
from napari_lungai.models.networks.backbones import (
    BACKBONE_SPECS,
    build_backbone,
    build_backbone_input,
)
from napari_lungai.models.networks.checkpoint_convention import (
    CheckpointConvention,
    infer_convention,
    normalize_input,
)
from napari_lungai.models.pretrained_weights import (
    build_pretrained_backbone,
    download_pretrained_weights,
    read_checkpoint,
)

NETWORKS = [name for name, spec in BACKBONE_SPECS.items() if spec.kind != "baseline"]
LARGE_NETWORKS = {"resnet101-3d", "resnext101-3d", "r2plus1d", *NETWORKS[13:]}


def test_backbone_specs_list_ten_3d_and_eleven_2d_architectures():
    assert [BACKBONE_SPECS[name].kind for name in NETWORKS] == ["3d"] * 10 + ["2d"] * 11
    tags = {spec.imagenet for spec in BACKBONE_SPECS.values()} - {None}
    assert tags <= set(timm.list_pretrained())


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.large] if name in LARGE_NETWORKS else [])
        for name in NETWORKS
    ],
)
def test_backbone_training_step_updates_weights(name):
    torch.manual_seed(0)
    center_zyx = np.full(3, 20.0)
    patch = NodulePatch(
        torch.rand(41, 41, 41), center_zyx, torch.ones(41, 41, 41), center_zyx, 10.0
    )
    inputs = build_backbone_input(name, patch, slice_count=1)
    assert inputs.shape[2:] == {"3d": (64,) * 3, "2d": (224,) * 2}[BACKBONE_SPECS[name].kind]
    backbone = build_backbone(name)
    stem_weight = next(backbone.parameters())
    before = stem_weight.detach().clone()
    features = extract_features(backbone, inputs[None])
    (features @ torch.randn(features.shape[1])).sum().backward()
    torch.optim.SGD(backbone.parameters(), 0.1).step()
    assert stem_weight.isfinite().all()
    assert not torch.equal(stem_weight, before)


def has_same_features(backbone, reference, grayscale):
    with torch.no_grad():
        expected = reference.eval()(grayscale.repeat_interleave(3, 1)).flatten(1)
        return torch.allclose(backbone.eval()(grayscale), expected, rtol=1e-3, atol=1e-2)


def test_pretrained_backbone_radimagenet_layout_matches_by_order(tmp_path):
    reference = torch.nn.Sequential(*list(torchvision.models.resnet50().children())[:9])
    state_dict = {f"backbone.{key}": value for key, value in reference.state_dict().items()}
    torch.save(state_dict, tmp_path / "rad.pt")
    backbone = build_pretrained_backbone(
        "resnet50-2d", read_checkpoint(tmp_path / "rad.pt"), "rad.pt"
    )
    assert has_same_features(backbone, reference, torch.rand(1, 1, 64, 64))


def load_with_inferred_convention(name, weights):
    convention = infer_convention("mine", weights)
    return build_pretrained_backbone(name, weights, "mine", convention).eval()


def test_pretrained_backbone_medicalnet_layout_is_dilated_and_survives_saving(tmp_path):
    reference = ResNetFeatures("resnet18", pretrained=False)
    state = {f"module.{key}": value for key, value in reference.state_dict().items()}
    torch.save({"state_dict": state | {"module.conv_seg.0.weight": torch.ones(2)}}, tmp_path / "m")
    backbone = load_with_inferred_convention("resnet18-3d", read_checkpoint(tmp_path / "m"))
    scorers = [FoldClassifier(backbone, torch.nn.Linear(512, 1))]
    ensemble = ClassifierEnsemble("resnet18-3d", 8, scorers, CheckpointConvention.MEDICALNET)
    ensemble.save_weights(tmp_path / "saved")
    loaded = load_classifier(tmp_path / "saved", torch.device("cpu"))
    assert loaded.convention is CheckpointConvention.MEDICALNET
    for network in (backbone, loaded.scorers[0].backbone):
        assert [block.conv1.dilation[0] for block in (*network.layer3, *network.layer4)] == [
            2,
            2,
            4,
            4,
        ]
        assert network.layer4(network.layer3(torch.rand(1, 128, 3, 3, 3))).shape == (
            1,
            512,
            3,
            3,
            3,
        )


@pytest.mark.parametrize("name", ["resnet18-3d", "r2plus1d"])
def test_pretrained_backbone_kinetics_layout_equals_torchvision(name):
    reference = torchvision.models.get_model(BACKBONE_SPECS[name].kinetics)
    reference.fc = torch.nn.Identity()
    backbone = load_with_inferred_convention(name, reference.state_dict())
    assert has_same_features(backbone, reference, torch.rand(1, 1, 8, 16, 16))


@pytest.mark.parametrize(
    ("pretraining_name", "shapes", "expected"),
    [
        ("mine", {"a.weight": (8, 1, 3, 3), "conv_stem.weight": (8, 3, 3, 3)}, "imagenet"),
        ("radimagenet", {"conv1.weight": (8, 3, 7, 7)}, "radimagenet"),
        ("mine", {"backbone.0.weight": (8, 3, 7, 7)}, "radimagenet"),
        ("kinetics", {"conv1.weight": (8, 3, 7, 7, 7)}, "video-255"),
        ("mine", {"0.0.weight": (8, 1, 3, 3, 3)}, "plain"),
    ],
)
def test_infer_convention_input_kernel_identifies_checkpoint(pretraining_name, shapes, expected):
    weights = {key: torch.zeros(shape) for key, shape in shapes.items()}
    assert infer_convention(pretraining_name, weights) == expected


def test_normalize_input_matches_each_checkpoints_preprocessing():
    images = torch.linspace(-1, 3, 8).view(1, 1, 2, 4)
    rgb = torch.linspace(0, 1, 8).view(1, 1, 2, 4).expand(1, 3, 2, 4)
    for name in ("resnet50-2d", "vit-l"):
        config = timm.get_pretrained_cfg(BACKBONE_SPECS[name].imagenet)
        expected = torchvision.transforms.Normalize(config.mean, config.std)(rgb).mean(1, True)
        actual = normalize_input(
            images, CheckpointConvention.IMAGENET, BACKBONE_SPECS[name].imagenet
        )
        assert torch.allclose(actual, expected, atol=0.01)
    standardized = normalize_input(images, CheckpointConvention.MEDICALNET, None)
    assert torch.std_mean(standardized) == pytest.approx((1, 0), abs=1e-5)


def test_pretrained_backbone_imagenet_weights_are_inflated_to_3d(tmp_path):
    weights = timm.create_model("mobilenetv2_100").state_dict()
    stem = next(build_pretrained_backbone("mobilenet-v2", weights, "imagenet").parameters())
    assert torch.allclose(stem.sum((1, 2)), weights["conv_stem.weight"].sum(1), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda state: state.pop("0.0.weight"), r"missing: 0\.0\.weight"),
        (lambda state: state.update(deeper=torch.ones(1)), "left over: deeper"),
        (lambda state: state.update({"0.1.bias": torch.ones(3)}), r"0\.1\.bias \[3\] for \[64\]"),
    ],
)
def test_pretrained_backbone_mismatched_checkpoint_names_layers(tmp_path, change, expected):
    state = build_backbone("squeezenet").state_dict()
    change(state)
    save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(Refusal, match=expected):
        build_pretrained_backbone("squeezenet", read_checkpoint(tmp_path / "w.safetensors"), "w")


def test_read_checkpoint_pickled_object_is_refused(tmp_path):
    (tmp_path / "w.pt").write_bytes(pickle.dumps({"state_dict": Path("x")}, protocol=2))
    with pytest.raises(Refusal, match="without running code"):
        read_checkpoint(tmp_path / "w.pt")


def test_download_pretrained_weights_offline_is_refused(monkeypatch):
    def raise_connection_error(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(timm, "create_model", raise_connection_error)
    with pytest.raises(Refusal, match="could not be downloaded"):
        download_pretrained_weights("resnet50-2d", "imagenet")
