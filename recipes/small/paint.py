"""Makes a shifted public set, as MetFaces is to photos: few faces, in flat strokes of a warm palette.

python recipes/small/paint.py DATA/lfw64.zip DATA/painted64.npz
"""

import sys
import zipfile

import numpy as np
from PIL import Image, ImageFilter, ImageOps

FIRST_PERSON, FACES = 124, 1336
SHADOWS, MIDDLES, LIGHTS = (30, 18, 10), (170, 115, 70), (250, 230, 185)


def painted(photo, rng):
    strokes = photo.filter(ImageFilter.MedianFilter(3)).filter(ImageFilter.EDGE_ENHANCE)
    dark, middle, light = (tuple(np.clip(tone + rng.normal(0, 8, 3), 0, 255)) for tone in (SHADOWS, MIDDLES, LIGHTS))
    toned = ImageOps.colorize(ImageOps.autocontrast(strokes.convert("L")), dark, light, middle)
    return Image.blend(toned, strokes, 0.5).quantize(8, dither=Image.Dither.NONE).convert("RGB")


def main(source, out):
    rng = np.random.default_rng(0)
    with zipfile.ZipFile(source) as archive:
        one_each = {int(name.split("/")[0]): name for name in sorted(archive.namelist()) if name.endswith(".jpg")}
        people = rng.permutation([person for person in one_each if person >= FIRST_PERSON])[:FACES]
        photos = [Image.open(archive.open(one_each[person])).convert("RGB") for person in people]
    np.savez(out, images=np.stack([painted(photo, rng) for photo in photos]))


if __name__ == "__main__":
    main(*sys.argv[1:])
