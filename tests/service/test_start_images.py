import io
import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stand_in import StandIn
from worldserve.errors import BadInputError
from worldserve.service.start_images import decode_start_images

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


def with_exif(block):
    return saved(red_over_blue().rotate(90, expand=True), "JPEG", exif=b"Exif\0\0" + block)


def with_its_resolution_as_text():
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    return with_exif(b"II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4))


def png_that_claims(side):
    file = saved(PIL.Image.new("1", (1, 1)))
    header = b"IHDR" + struct.pack(">II", side, side) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


def webp_that_claims(side):
    file = saved(PIL.Image.new("RGB", (1, 1)), "WEBP", lossless=True)
    return file[:21] + struct.pack("<I", (side - 1) << 14 | side - 1) + file[25:]


def with_many_scans():
    file = saved(red_over_blue(), "JPEG", progressive=True)
    return file[:-2] + file[file.rindex(b"\xff\xda") : -2] * 100 + file[-2:]


def with_green_margins():
    picture = PIL.Image.new("RGB", (900, 200), "green")
    picture.paste(red_over_blue(320), (290, 0))
    return saved(picture)


@pytest.mark.parametrize(
    ("file", "top", "bottom"),
    [
        (turned_by_exif(), RED, BLUE),
        (with_its_resolution_as_text(), RED, BLUE),
        (saved(red_over_blue(), "JPEG", exif=b"Exif\0\0junk"), RED, BLUE),
        (saved(red_over_blue(), exif=b"junk"), RED, BLUE),
        (saved(red_over_blue(), "JPEG", progressive=True), RED, BLUE),
        (saved(red_over_blue(2401, 1603).convert("RGBA"), compress_level=1), RED, BLUE),
        (saved(red_over_blue(), transparency=RED), (255,) * 3, BLUE),
        (with_green_margins(), RED, BLUE),
        (saved(red_over_blue(4000, 3000), "JPEG"), RED, BLUE),
        (saved(red_over_blue().convert("CMYK"), "JPEG"), RED, BLUE),
        (saved(red_over_blue().convert("P")), RED, BLUE),
        (saved(red_over_blue(), "WEBP"), RED, BLUE),
        (saved(red_over_blue().convert("L")), (76,) * 3, (29,) * 3),
        (saved(PIL.Image.fromarray(np.full((9, 9), 100 * 256, np.uint16))), (100,) * 3, (100,) * 3),
        (saved(PIL.Image.new("RGBA", (1, 1), (9, 9, 9, 0))), (255,) * 3, (255,) * 3),
    ],
    ids=[
        "exif",
        "text in exif",
        "junk exif",
        "junk exif in png",
        "progressive",
        "strips",
        "clear colour",
        "wide",
        "large",
        "cmyk",
        "palette",
        "webp",
        "grey",
        "16 bits",
        "clear",
    ],
)
def test_photos_as_people_have_them(file, top, bottom):
    (image,) = decode_start_images([file], WORLD)
    assert image.shape == (128, 128, 3)
    assert np.abs(image[:50].astype(int) - top).max() < 12
    assert np.abs(image[-50:].astype(int) - bottom).max() < 12


def test_a_50_megapixel_phone_photo():
    (image,) = decode_start_images([saved(red_over_blue(8160, 6144), "JPEG")], WORLD)
    assert np.abs(image[[0, -1], 0].astype(int) - [RED, BLUE]).max() < 12


@pytest.mark.parametrize(
    "file",
    [
        with_its_resolution_as_text(),
        saved(red_over_blue().convert("P")),
        saved(red_over_blue(), "WEBP"),
    ],
    ids=["jpeg", "png", "webp"],
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_picture_is_refused_or_works(file):
    @settings(max_examples=100)
    @given(st.integers(0, 250), st.binary(min_size=1, max_size=3))
    def run(at, noise):
        try:
            (image,) = decode_start_images([file[:at] + noise + file[at + len(noise) :]], WORLD)
        except BadInputError:
            return
        assert (image.shape, image.dtype) == ((128, 128, 3), np.uint8)

    run()


def test_the_worlds_own_frame_is_taken_as_it_is():
    frame = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)
    assert np.array_equal(decode_start_images([saved(PIL.Image.fromarray(frame))], WORLD)[0], frame)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([saved(red_over_blue())] * 3, "takes 2"),
        ([saved(red_over_blue(), "BMP")], "not a JPEG"),
        ([saved(red_over_blue(), "JPEG")[:900]], "damaged"),
        ([png_that_claims(8000)], "pixels"),
        ([png_that_claims(5100)] * 2, "pixels"),
        ([png_that_claims(80_000)], "pixels"),
        ([webp_that_claims(7070)], "pixels"),
        ([saved(PIL.Image.new("1", (1, 70_000)))], "pixels long"),
        ([with_many_scans()], "scans"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_are_refused_by_name(files, cause):
    with pytest.raises(BadInputError, match=cause):
        decode_start_images(files, WORLD)
