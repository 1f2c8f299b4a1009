"""How much, and how fast, one client may send."""

from worldserve.errors import RateError

MAX_PROMPT_CHARACTERS = 4_000
MAX_PLAIN_REQUEST_BYTES = 32 << 10  # any request that carries no start
UNANSWERED_FRAMES, FEWEST_UNANSWERED_STEPS = 16, 4
OPEN_SECONDS = 10.0  # for a stream's first message
REQUESTS_PER_SECOND, REQUEST_BURST = 500, 1_000


def most_unanswered(frames_per_step: int) -> int:
    """Requests in the engine and answers unsent, past which a stream is not read."""
    return max(FEWEST_UNANSWERED_STEPS, UNANSWERED_FRAMES // frames_per_step)


class RateLimit:
    """A token bucket for requests that nothing else slows down, as the device slows lockstep."""

    def __init__(self, now: float) -> None:
        self._allowance, self._counted_at = float(REQUEST_BURST), now

    def count(self, now: float) -> None:
        earned, most = (
            (now - self._counted_at) * REQUESTS_PER_SECOND,
            max(self._allowance, REQUEST_BURST),
        )
        self._allowance, self._counted_at = min(self._allowance + earned, most) - 1, now
        if self._allowance < 0:
            raise RateError(f"more than {REQUESTS_PER_SECOND} requests a second")

    def excuse(self, seconds: float) -> None:
        """What a client sent while we did not read arrives as a burst that is not its fault."""
        self._allowance = min(self._allowance, REQUEST_BURST) + seconds * REQUESTS_PER_SECOND
