"""Which thread encodes a frame, and in what order."""

import asyncio
import threading
import time

import pytest

from worldserve import Picture
from worldserve.service.encoding import INLINE_SECONDS, Encoding


class Recorder:
    def __init__(self, is_quick):
        self.is_quick, self.images, self.threads = is_quick, [], set()

    def __call__(self, image, is_first):
        if image is None:
            raise ValueError("no image")
        time.sleep(0.002 * (image % 3 == 0))
        self.images.append(image)
        self.threads.add(threading.current_thread())
        return bytes([image])


def encode_batch(encodings, images):
    async def run():
        pairs = zip(encodings, images, strict=True)
        results = [encoding.submit(Picture(image, 0)) for encoding, image in pairs]
        return await asyncio.gather(*results, return_exceptions=True)

    return asyncio.run(run())


@pytest.mark.parametrize(("share", "on_loop"), [(0.1, True), (0.3, False)])
def test_a_batch_that_would_hold_up_the_loop_goes_to_one_thread(share, on_loop):
    encoder = Recorder(is_quick=True)
    encodings = [Encoding(encoder) for _ in range(5)]
    for encoding in encodings:
        encoding.cpu_seconds = share * INLINE_SECONDS
    first, failed, *rest = encode_batch(encodings, [0, None, 2, 3, 4])
    assert isinstance(failed, ValueError)
    assert [each.data[0] for each in (first, *rest)] == [0, 2, 3, 4]
    (thread,) = encoder.threads
    assert (thread is threading.current_thread()) == on_loop


def test_a_slow_encoder_gets_its_pictures_in_order_and_off_the_loop():
    encoder = Recorder(is_quick=False)
    encode_batch([Encoding(encoder)] * 20, range(20))
    assert encoder.images == list(range(20))
    assert threading.current_thread() not in encoder.threads
