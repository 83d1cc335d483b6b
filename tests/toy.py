"""A real open_clip model small enough to test with offline, and images that it can tell apart."""

import json

import numpy as np
import torch
from PIL import Image

COLOURS = {"BlueSky": (40, 60, 220), "green_field": (30, 200, 60), "red": (220, 40, 40)}
WORDS = ["stripes", "fur", "glass", "snow", "rust", "smoke", "wheels", "sand"]


def save_clip(folder, seed=0, **options):
    """Returns the name that `load_clip` takes."""
    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": 48,
        "vision_cfg": {"image_size": 16, "patch_size": 8, "width": 64, "head_width": 32, "layers": 1},
        "text_cfg": {"width": 64, "heads": 2, "layers": 1},
    }
    torch.manual_seed(seed)
    folder.mkdir(exist_ok=True)
    weights = open_clip.CLIP(**config).state_dict()
    for constant in "visual.class_embedding", "visual.positional_embedding":  # they would drown the picture
        weights[constant].zero_()
    weights["visual.transformer.resblocks.0.attn.out_proj.weight"] *= 50
    save_file(weights, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config | options}))
    return f"local-dir:{folder}"


def picture(seed, colour=(128, 128, 128)):
    blocks = np.random.default_rng(seed).normal(colour, 90, (4, 4, 3)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(blocks).resize((24, 16), Image.Resampling.NEAREST)


def save_images(folder, each=4, start=0):
    for index, (name, colour) in enumerate(COLOURS.items()):
        (folder / name).mkdir(parents=True)
        for number in range(start, start + each):
            picture(1000 * index + number, colour).save(folder / name / f"{number:02}.png")
    return folder
