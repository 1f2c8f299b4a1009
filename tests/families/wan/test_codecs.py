"""The encoders and decoders, against the libraries' own way of calling them."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.families.wan.worlds import WALK, begin, images, pictures, play, small_checkpoint
from worldserve.errors import WorldserveError
from worldserve.families.wan.decoding import Decoding
from worldserve.families.wan.encoders import TextEncoder
from worldserve.families.wan.model import WanModel
from worldserve.families.wan.vae import Vae
from worldserve.families.wan.vae_decoder import VaeDecoder
from worldserve.model.interface import Start
from worldserve.runtime.device import Runtime
from worldserve.runtime.streams import SideStream, Urgency

pytestmark = pytest.mark.gpu


def statistics(vae):
    values = vae.config.latents_mean, vae.config.latents_std
    return (torch.tensor(each, device=vae.device)[:, None, None, None] for each in values)


@torch.no_grad()
def whole_encode(vae, frames):
    mean, std = statistics(vae)
    video = frames.to(vae.device).permute(3, 0, 1, 2)[None]
    return ((vae.encode(video).latent_dist.mean[0] - mean) / std).transpose(0, 1).cpu()


@torch.no_grad()
@pytest.mark.parametrize("decoder", ["tiny", "vae"])
@pytest.mark.parametrize("start_frames", [0, 5])
@pytest.mark.slow
def test_streamed_decoding_equals_whole_clip_decoding(decoder, start_frames, device):
    checkpoint = small_checkpoint(decoder=decoder)
    model = WanModel(checkpoint, Runtime(device), slots=1)
    begin(model, 0, images=pictures(start_frames))
    history = [latent_frame.latent[None] for latent_frame in model.worlds[0].state.past.values()]
    latents, shown = play(model, 0, [WALK] * 5)
    clip = torch.cat([*history, latents]).to(device)
    if decoder == "vae":
        mean, std = statistics(vae := checkpoint.parts.vae)
        whole = vae.decode((clip.transpose(0, 1) * std + mean)[None]).sample[0].transpose(0, 1)
        whole = (whole + 1) / 2
    else:
        whole = checkpoint.tiny_decoder(Runtime(device))(clip, ())[0]
    expected = 255 * whole[start_frames:].permute(0, 2, 3, 1).cpu().numpy()
    assert expected.std() > 10
    assert np.abs(images(shown) - expected).max() <= 0.51


@pytest.mark.parametrize(("given", "used"), [(1, 1), (4, 1), (11, 9), (33, 33)])
@pytest.mark.slow
def test_a_videos_last_frames_become_clean_history(given, used, device):
    checkpoint, video = small_checkpoint(), pictures(given)
    model = WanModel(checkpoint, Runtime(device), slots=1)
    assert np.array_equal(begin(model, 0, images=video).image, video[-1])
    history = torch.stack([each.latent for each in model.worlds[0].state.past.values()])
    signed = torch.tensor(np.stack(video[-used:])) / 127.5 - 1
    assert torch.allclose(history, whole_encode(checkpoint.parts.vae, signed), atol=1e-4)
    assert len(play(model, 0, [WALK])[1]) == 12


@pytest.mark.slow
def test_the_condition_is_the_image_and_then_grey_for_ever(device):
    checkpoint, (image,) = small_checkpoint("matrix-game-universal"), pictures(1)
    model = WanModel(checkpoint, Runtime(device), slots=1)
    encoded = model.prepare(Start(images=(image,))).prepared
    video = functional.pad(torch.tensor(image)[None] / 127.5 - 1, (0, 0) * 3 + (0, 4 * 35))
    condition = encoded.condition[[*range(30), *[29] * 6]]
    assert torch.allclose(condition[:, 4:], whole_encode(checkpoint.parts.vae, video), atol=1e-4)
    assert condition[:, :4].mean(dim=(1, 2, 3)).tolist() == [1] + [0] * 35
    assert encoded.context.shape == (257, 32)
    assert not torch.equal(encoded.context, model.prepare(Start()).prepared.context)


@torch.no_grad()
def test_a_prompt_is_cleaned_and_equals_its_padded_and_masked_encoding():
    parts = small_checkpoint().parts
    ours = TextEncoder(parts.tokenizer, parts.text_encoder, 64).encode(" cafÃ©\n &amp;amp;  sea ")
    padded = parts.tokenizer("café & sea", padding="max_length", max_length=64, return_tensors="pt")
    theirs = parts.text_encoder(**padded).last_hidden_state[0, padded.attention_mask[0] == 1]
    assert padded.input_ids[0, len(ours) - 1] == parts.tokenizer.eos_token_id
    assert torch.allclose(ours, theirs, atol=1e-4)


def varied_vae(device):
    """With gains that differ, which the library makes all 1."""
    vae, rng = small_checkpoint().parts.vae, torch.Generator().manual_seed(0)
    for name, gain in vae.named_parameters():
        if name.endswith("gamma"):
            gain.data += 0.3 * torch.randn(gain.shape, generator=rng)
    return Vae(vae, Runtime(device))


@torch.no_grad()
@pytest.mark.parametrize("lengths", [(1, 1, 1, 1), (3, 3), (2, 1, 3)])
@pytest.mark.slow
def test_the_vae_decodes_a_stream_however_it_is_cut(lengths, device):
    vae, rng = varied_vae(device), torch.Generator().manual_seed(1)
    latents = torch.randn(sum(lengths), 16, 4, 6, generator=rng).to(device)
    decoder, state, parts = VaeDecoder(vae), (), []
    for part in latents.split(lengths):
        before = [kept.clone() for kept in state]
        pixels, after = decoder(part, state)
        assert all(map(torch.equal, before, state))  # a fork shares it
        state, parts = after, [*parts, pixels]
    assert torch.allclose(torch.cat(parts), vae.decode(latents), atol=2e-5)
    assert all(kept.untyped_storage().nbytes() == kept.nbytes for kept in state)


@torch.no_grad()
@pytest.mark.slow
def test_the_vae_decoder_is_one_program_whose_convolutions_have_channels_last(device):
    decoder, layouts = VaeDecoder(varied_vae(device)), []
    latents = torch.ones(3, 16, 4, 6, device=device)

    def note_layouts(graph, inputs):
        for node in graph.graph.nodes:
            if node.target in (torch.conv2d, torch.conv3d):
                layouts.extend(each.meta["example_value"].stride(1) for each in node.args[:2])
        return graph

    program = torch.compile(decoder, fullgraph=True, dynamic=False, backend=note_layouts)
    program(latents, program(latents, decoder(latents, ())[1])[1])
    assert layouts == [1] * 2 * 35


def test_a_stream_keeps_no_more_memory_than_its_state(device):
    def leaves_views(latents, state):  # as a compiled decoder does
        return latents[:, :3], (latents[-1:],)

    decoding = Decoding(leaves_views, leaves_views, SideStream(device, Urgency.DECODING), 3)
    (kept,) = decoding.next(torch.ones(3, 16, 4, 6, device=device), ()).state
    assert kept.untyped_storage().nbytes() == kept.nbytes


@pytest.mark.parametrize("decoder", ["tiny", "vae"])
@pytest.mark.slow
def test_a_wrong_decoder_or_encoder_stops_the_start(decoder, device, monkeypatch):
    model = WanModel(small_checkpoint(decoder=decoder), Runtime(device, torch.bfloat16), slots=1)
    model.warm_up()
    steady = model._decoding._steady
    faults = {
        "keeps its old state": lambda latents, state: (steady(latents, state)[0], state),
        "swaps colours": lambda *given: (steady(*given)[0].flip(1), steady(*given)[1]),
    }
    for fault in faults.values():
        monkeypatch.setattr(model._decoding, "_steady", fault)
        with pytest.raises(WorldserveError, match="the decoder is off the reference"):
            model.warm_up()
    model._decoding._steady, encode = steady, Vae.encode
    monkeypatch.setattr(Vae, "encode", lambda vae, pixels: encode(vae, pixels).flip(1))
    with pytest.raises(WorldserveError, match="encoder is off the reference"):
        model.warm_up()
