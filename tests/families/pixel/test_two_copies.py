import pytest
import torch

from tests.families.pixel.worlds import small_checkpoint
from worldserve.families.pixel.frames import mix
from worldserve.families.pixel.plain import PlainStreamer, plain_pass
from worldserve.families.pixel.training.two_copies import TwoCopies


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [{}, {"predicts": "frame", "centred": True, "die_faces": 3}])
def test_the_training_forward_equals_the_streamed_one(device, sizes):
    checkpoint, window = small_checkpoint(**sizes), 8  # longer than the memory
    config, network = checkpoint.config, checkpoint.network.to(device)
    torch.manual_seed(0)
    shape = 2, window, config.network.tokens, config.network.patch_values
    frames, noise, noisy = torch.randn(3, *shape, device=device)
    levels = torch.rand(2, window, device=device) * 0.7 + 0.3
    actions = torch.randint(2, (2, window), device=device)
    faces = torch.randint(config.network.die_faces + 1, (2, window), device=device)
    past_levels = torch.full_like(levels, config.context_noise)
    past = mix(frames, noise, config.context_noise)

    controls = torch.zeros(2, window, 0, device=device)
    at_once, streams = TwoCopies(config.network, window, device)(
        network, past, past_levels, noisy, levels, actions, faces, controls
    )

    for row in range(2):
        streamer = PlainStreamer(network, config)
        for number in range(window):
            at = row, number
            slope, stream, _ = plain_pass(
                network, streamer.shelf, noisy[at], actions[at], levels[at], faces[at]
            )
            torch.testing.assert_close(at_once[at], slope, atol=1e-4, rtol=0)
            torch.testing.assert_close(streams[at], stream, atol=1e-3, rtol=0)
            streamer.push(frames[at], actions[at], noise[at])
