import io

import numpy as np
import PIL.Image
import pytest

from tests.stand_in import StandIn
from worldserve.errors import BadInputError
from worldserve.service.codecs import decode_start_images

WORLD = StandIn().description  # 128 x 128, shown at 3:2
RED, BLUE = (255, 0, 0), (0, 0, 255)


def saved(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def red_over_blue(width=300, height=200):
    picture = PIL.Image.new("RGB", (width, height), RED)
    picture.paste(BLUE, (0, height // 2, width, height))
    return picture


def turned_by_exif():
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    return saved(red_over_blue().rotate(90, expand=True), "JPEG", exif=exif)


def with_green_margins():
    picture = PIL.Image.new("RGB", (900, 200), "green")
    picture.paste(red_over_blue(320), (290, 0))
    return saved(picture)


@pytest.mark.parametrize(
    ("file", "top", "bottom"),
    [
        (turned_by_exif(), RED, BLUE),
        (with_green_margins(), RED, BLUE),
        (saved(red_over_blue(4000, 3000), "JPEG"), RED, BLUE),
        (saved(red_over_blue().convert("CMYK"), "JPEG"), RED, BLUE),
        (saved(red_over_blue().convert("P")), RED, BLUE),
        (saved(red_over_blue(), "WEBP"), RED, BLUE),
        (saved(red_over_blue().convert("L")), (76,) * 3, (29,) * 3),
        (saved(PIL.Image.fromarray(np.full((9, 9), 100 * 256, np.uint16))), (100,) * 3, (100,) * 3),
        (saved(PIL.Image.new("RGBA", (1, 1), (9, 9, 9, 0))), (255,) * 3, (255,) * 3),
    ],
    ids=["exif", "wide", "large", "cmyk", "palette", "webp", "grey", "16 bits", "clear"],
)
def test_photos_as_people_have_them(file, top, bottom):
    (image,) = decode_start_images([file], WORLD)
    assert image.shape == (128, 128, 3)
    assert np.abs(image[:50].astype(int) - top).max() < 12
    assert np.abs(image[-50:].astype(int) - bottom).max() < 12


def test_the_worlds_own_frame_is_taken_as_it_is():
    frame = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)
    assert np.array_equal(decode_start_images([saved(PIL.Image.fromarray(frame))], WORLD)[0], frame)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([saved(red_over_blue())] * 3, "takes 2"),
        ([saved(red_over_blue(), "BMP")], "not a JPEG"),
        ([saved(red_over_blue(), "JPEG")[:900]], "damaged"),
        ([saved(PIL.Image.new("1", (8000, 8000)))], "pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_are_refused_by_name(files, cause):
    with pytest.raises(BadInputError, match=cause):
        decode_start_images(files, WORLD)
