"""Reads image files: as a vision model's vectors, as plain pixels, and as thumbnails."""

import base64
import io
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from novelprobe.errors import InputError
from novelprobe.forensics.inputs.collection import Collection
from novelprobe.forensics.inputs.saved import key_of, saved_or_made
from novelprobe.model.readers import Floats

PIXEL_SIDE = 16
THUMBNAIL_SIDE = 96
BATCH = 8
DEPTHS = (0.25, 0.5, 0.75, 1.0)


def open_image(file: Path) -> Image.Image:
    try:
        with Image.open(file) as image:
            upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith("I"):  # 16 bits, which converting would clip to white
            upright = Image.fromarray((np.asarray(upright) // 256).astype(np.uint8))
        return Image.alpha_composite(
            Image.new("RGBA", upright.size, "white"), upright.convert("RGBA")
        ).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {file}: {error}") from error


def pixels_of(collection: Collection) -> Floats:
    def shrink(missing: list[Path]) -> Iterator[Floats]:
        for file in missing:
            yield np.asarray(open_image(file).resize((PIXEL_SIDE, PIXEL_SIDE)), np.float32).reshape(1, -1)

    keys = [key_of("pixels", digest) for digest in collection.image_digests]
    return saved_or_made(keys, collection.images, shrink, "Reading images")


def thumbnail(file: Path) -> str:
    image, encoded = open_image(file), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(encoded, "WEBP")
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()


def embed_images(model_id: str, files: list[Path]) -> Iterator[Floats]:
    import torch
    from transformers import AutoImageProcessor, AutoModel

    try:
        processor = AutoImageProcessor.from_pretrained(model_id, trust_remote_code=False)
        model = AutoModel.from_pretrained(model_id, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot load {model_id} as a vision model: {error}") from error
    network = getattr(model, "vision_model", model).to("cuda" if torch.cuda.is_available() else "cpu")
    for batch in batched(files, BATCH):
        pixels = processor(images=[open_image(file) for file in batch], return_tensors="pt").pixel_values
        with torch.inference_mode():
            states = network(
                pixels.to(network.device, network.dtype), output_hidden_states=True
            ).hidden_states
        # Only a plain transformer's layers are all [batch, patches, width].
        if states[-1].ndim == 3 and states[0].shape == states[-1].shape:
            means = [states[round(depth * (len(states) - 1))].mean(dim=1) for depth in DEPTHS]
        else:
            means = [states[-1].mean(dim=(2, 3) if states[-1].ndim == 4 else 1)]
        yield from torch.stack(means, dim=1).float().cpu().numpy()
