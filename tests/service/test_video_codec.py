"""What the server's encoder makes, the client's decoder must show."""

import numpy as np
import pytest

from tests.footage import psnr, scrolling
from worldserve import Description
from worldserve.engine.encoding_cost import EncodingCost
from worldserve.service.codecs import MOST_BITS_A_SECOND, Encoder
from worldserve_client import requests
from worldserve_client.decoding import BrokenVideoError, Decoder
from worldserve_client.v1 import world_pb2 as pb

FILM = scrolling()


def pair(size=(128, 128), **opening):
    opening = pb.Open(**{"codec": pb.CODEC_VIDEO} | opening)
    encoder = Encoder(opening, Description(name="film", width=size[0], height=size[1], fps=30))
    opened = pb.Opened(video=encoder.video, world={"width": size[0], "height": size[1]})
    decoder = Decoder(opened, opening.codec)
    return encoder, lambda data: decoder(pb.Frame(data=data)).image


@pytest.mark.parametrize("size", [(128, 128), (1, 1), (33, 7), (321, 241)])
def test_each_packet_shows_its_own_picture_at_once_whatever_the_size(size):
    encode, decode = pair(size)
    for at, image in enumerate(scrolling(size, 8)):
        assert np.abs(decode(encode(image, is_first=not at)) - image.astype(int)).mean() < 4


def test_a_first_picture_needs_none_before_it_and_the_others_do():
    encode, _ = pair()
    packets = [encode(image, is_first=at in (0, 5)) for at, image in enumerate(FILM[:8])]
    assert psnr(list(map(pair()[1], packets[5:])), FILM[5:8]) > 35
    for broken in (packets[6], b"", b"\xff" * 40):
        with pytest.raises(BrokenVideoError):
            pair()[1](broken)


def test_video_replaces_a_codec_only_in_a_format_that_the_client_named():
    for videos, chosen in [([], 0), ([pb.VIDEO_VP9_420], 0), ([1, 2, 9], pb.VIDEO_VP9_444)]:
        encoder, decode = pair(codec=pb.CODEC_JPEG, videos=videos)
        assert encoder.video == chosen and psnr(decode(encoder(FILM[0])), FILM[0]) > 35


@pytest.mark.parametrize(
    ("codec", "most"), [(pb.CODEC_VIDEO, 300), (pb.CODEC_JPEG, 2000), (pb.CODEC_WEBP, 1500)]
)
def test_pictures_shrink_to_a_limit_and_grow_back(codec, most):
    encode, decode = pair(codec=codec)

    def play():
        files = [encode(image) for image in (*FILM[:30], *FILM[30:0:-1])]
        shown = list(map(decode, files))
        return np.mean([len(file) for file in files[30:]]), psnr(shown[30:], FILM[30:0:-1])

    encode.limit(np.inf)
    _, before = play()
    encode.limit(most)
    size, during = play()
    assert 0.8 * most < size < 1.15 * most and encode.is_lowered and during < before - 2
    encode.limit(np.inf)
    assert play()[1] > before - 1 and not encode.is_lowered


def test_adaptive_video_of_noise_stays_under_its_ceiling_and_blames_no_network():
    encode, _ = pair()
    encode.limit(np.inf)
    grain = np.random.default_rng(0).integers(0, 40, (*FILM.shape[:3], 1), np.uint8)
    sizes = [len(encode(image)) for image in FILM // 2 + grain]
    assert np.mean(sizes[30:]) < 1.1 * MOST_BITS_A_SECOND / 8 / 30 < sizes[1]
    assert not encode.is_lowered


@pytest.mark.parametrize("quality", [-1, 50.5, 101, "high"])
def test_a_bad_quality_is_named(quality):
    with pytest.raises(ValueError, match="quality is"):
        requests.opening(codec="video", quality=quality)


@pytest.mark.parametrize("action", [{"keys": ["forward"]}, ["forward"]])
def test_a_bad_action_for_a_frame_is_named(action):
    with pytest.raises(TypeError, match="FrameAction"):
        requests.frame_actions([action], pb.World(takes_frame_actions=True))


def test_encoding_may_take_half_of_the_cores():
    cost = EncodingCost(fps=25, cores=4)
    assert cost.most_players == np.inf
    for seconds, players in ((0.008, 10), (0.001, 80), (0.5, 1)):
        for _ in range(3000):
            cost.observe(seconds)
        assert cost.most_players == pytest.approx(players, rel=0.01)
