"""The weights that a run begins with."""

import copy

import torch
from torch import Tensor, nn

from worldserve.errors import WorldserveError
from worldserve.families.pixel.checkpoint import AnyNetwork, new_network
from worldserve.families.pixel.config import PixelConfig
from worldserve.families.pixel.frames import to_tokens
from worldserve.families.pixel.network import Block, Modules, Network
from worldserve.families.pixel.stacked import StackedNetwork
from worldserve.families.pixel.training.recipes import Recipe

OPEN_GATE = 2.5  # before the sigmoid
LARGEST_GAIN = 16
SHARPNESS = 2  # of attention, which has to pick a few tokens out of a long history
# These depend on the game's controls and outputs, and begin afresh where the game is another.
_OF_THE_GAME = ("act.", "steer.0.", "inputs.", "die.")
_OF_THE_OUTPUTS = ("readout.", "direct.")


@torch.no_grad()
def first_network(
    recipe: Recipe, config: PixelConfig, survey: Tensor, source: AnyNetwork | None = None
) -> AnyNetwork:
    """On the device of `survey`, which is some of the recording's frames.

    Modulation and output start at zero, so that the first prediction is nothing at all.
    """
    network = new_network(config.network)
    network.pos_s.normal_(std=recipe.position_std)
    _zero(network.out)
    for block in network.blocks.all():
        _zero(block.ada)
        block.ada.get_parameter("bias").view(6, -1)[2::3] = recipe.first_gate
    if config.network.outputs:
        _zero(network.readout.tell)
    if isinstance(network, StackedNetwork):
        _prepare_stacked(network, survey.cpu())
    else:
        _prepare_cached(network, to_tokens(survey.cpu(), config.network.patch))
    if source and recipe.teacher:
        source = copy.deepcopy(source)
        blocks = source.blocks.all()
        source.blocks = Modules[Block](blocks[number] for number in recipe.teacher.kept_blocks)
    if source:
        _take_over(network, source)
    return network.to(survey.device)


def _zero(layer: nn.Module) -> None:
    for parameter in layer.parameters():
        parameter.zero_()


def _prepare_cached(network: Network, survey: Tensor) -> None:
    _zero(network.ada_out)
    if network.config.controls:
        _zero(network.steer[-1])
    if network.config.centred:
        network.mean.copy_(survey.mean(dim=0))
    if network.config.gated:
        _zero(network.gate)
        network.gate.get_parameter("bias").fill_(OPEN_GATE)
        network.background.copy_(survey.median(dim=0).values)


def _prepare_stacked(network: StackedNetwork, survey: Tensor) -> None:
    frames = network.tokens(survey)
    network.background.copy_(frames.median(dim=0).values)
    # The usual frame's, which a few flashes or title screens do not change.
    variance = (frames - network.background).square().mean(dim=(1, 2)).quantile(0.75)
    network.gain.copy_(variance.rsqrt().clamp(max=LARGEST_GAIN))
    _zero(network.gate)
    if network.config.outputs:
        _zero(network.direct)
    network.inputs.weight.normal_(std=0.4)  # so that the keys are heard from the first step
    network.waited.weight.mul_(0.1)
    network.die.weight.mul_(0.1)
    if network.config.history:
        _prepare_queries(network)


def _prepare_queries(network: StackedNetwork) -> None:
    """Each begins as a place in the frame, and like attends to like, so the way there is open."""
    places = torch.linspace(0, len(network.pos_s) - 1, network.config.queries).round().long()
    network.queries.copy_(network.pos_s[places])
    for block in network.blocks.all():
        queries, keys, values = block.qkv.get_parameter("weight").chunk(3)
        keys.copy_(nn.init.orthogonal_(queries))
        block.qn.weight.fill_(SHARPNESS)
        block.proj.get_parameter("weight").copy_(nn.init.orthogonal_(values).T)


def _take_over(network: AnyNetwork, source: AnyNetwork) -> None:
    """Parts that the source lacks, such as a gate, stay fresh."""
    ours, taken = network.state_dict(), {}
    for name, tensor in source.state_dict().items():
        if name.startswith(_OF_THE_OUTPUTS) and network.config.outputs != source.config.outputs:
            continue
        if name in ours and ours[name].shape == tensor.shape:
            taken[name] = tensor
        elif not name.startswith(_OF_THE_GAME) and (name in ours or not name.startswith("steer.")):
            raise WorldserveError(
                f"the recipe's network has no place for the checkpoint's {name}: "
                "leave out --recipe to train the checkpoint's own network"
            )
    network.load_state_dict(taken, strict=False)
