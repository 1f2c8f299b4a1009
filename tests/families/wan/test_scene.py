import pytest

from tests.families.wan.worlds import WALK, begin, pictures, play, small_checkpoint
from worldserve import Action, Scene
from worldserve.families.wan.model import WanModel
from worldserve.runtime.device import Runtime


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_save_keeps_the_scene_before_and_after_play(device, count):
    model = WanModel(small_checkpoint(), Runtime(device), slots=2)
    begin(model, 0, prompt="the sea", view="third-person", images=pictures(count))
    for prompt in ("the sea", "snow"):
        begin(model, 1, save=model.save(0))
        assert model.scene(0) == model.scene(1) == Scene(prompt, "third-person", count > 0)
        play(model, 0, [Action(prompt="snow"), WALK])
