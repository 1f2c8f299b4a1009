"""The server tells a client what its world is set to."""

import numpy as np

from worldserve_client.v1 import world_pb2 as pb


def test_a_restored_or_forked_world_knows_its_prompt_view_and_pictures(client):
    world = client.open(prompt="a desert", view="far", images=[np.zeros((8, 8, 3), np.uint8)])
    first = world.scene
    world.step(prompt="snow")
    world.step()
    assert first == pb.Scene(prompt="a desert", view="far", from_images=True)
    for each in (world, world.fork(), client.open(restore=world.save())):
        assert each.scene == pb.Scene(prompt="snow", view="far", from_images=True)
    world.restart()
    assert world.scene == pb.Scene(prompt="", view="near", from_images=False)
