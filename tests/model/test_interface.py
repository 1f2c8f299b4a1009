import pytest

from tests.model.examples import Counter
from worldserve import Action, BadInputError, Start, WorldserveError
from worldserve.errors import FaultError, ModelError
from worldserve.service.messages import problem


@pytest.mark.parametrize(
    ("still_drawing", "order"),
    [(False, ["step", "drawn", "commit"]), (True, ["step", "commit", "drawn"])],
)
def test_a_step_is_committed_once_and_its_frames_wait_for_nothing(still_drawing, order):
    class Logged(Counter):
        def step(self, slots, actions):
            calls.append("step")
            results = super().step(slots, actions)
            return (lambda: results) if still_drawing else results

        def commit(self):
            calls.append("commit")

    calls, model = [], Logged(None, 1)
    model.open(0, Start())
    assert model.advance([0], [Action()], lambda _: calls.append("drawn"))[0][0].index == 1
    assert calls == order


@pytest.mark.parametrize(
    ("base", "code"),
    [(BadInputError, "INVALID_ARGUMENT"), (WorldserveError, "UNKNOWN"), (ValueError, "UNKNOWN")],
)
def test_an_authors_own_error_class_reaches_the_client_as_its_base_does(base, code):
    told = problem(Counter(None, 1).contain(type("Mine", (base,), {})("no such \udc80 level")))
    assert (told.code, told.retry_ms) == (code, 0)
    assert told.message.endswith("no such ? level")


def test_an_exception_is_not_contained_when_the_device_is_broken():
    class Broken(Counter):
        def wait(self):
            raise RuntimeError("an illegal memory access")

    assert isinstance(Counter(None, 1).contain(KeyError()), ModelError)
    with pytest.raises(RuntimeError, match="illegal"):
        Broken(None, 1).contain(KeyError())
    with pytest.raises(FaultError):
        Counter(None, 1).contain(FaultError("stop"))
