"""How much, and how fast, one client may send."""

from worldserve.errors import RateError

MAX_PROMPT_CHARACTERS = 4_000
MAX_PLAIN_REQUEST_BYTES = 32 << 10  # any request that carries no start
UNANSWERED_FRAMES, FEWEST_UNANSWERED_STEPS = 16, 4
OPEN_SECONDS = 10.0  # for a stream's first message
REQUESTS_PER_SECOND, REQUEST_BURST = 500, 1_000
SAVED_SECONDS = 30  # longer than a stall that keepalive pings let a connection survive


def most_unanswered(frames_per_step: int) -> int:
    """Requests in the engine and answers unsent, past which a stream is not read."""
    return max(FEWEST_UNANSWERED_STEPS, UNANSWERED_FRAMES // frames_per_step)


class RateLimit:
    """A token bucket for requests that nothing else slows down, as the device slows lockstep."""

    def __init__(self, now: float) -> None:
        self._allowance, self._counted_at = float(REQUEST_BURST), now

    def count(self, now: float) -> None:
        """Unused allowance is saved: what a stalled line held back arrives all at once."""
        earned = (now - self._counted_at) * REQUESTS_PER_SECOND
        most = max(
            self._allowance, REQUEST_BURST + max(earned, SAVED_SECONDS * REQUESTS_PER_SECOND)
        )
        self._allowance, self._counted_at = min(self._allowance + earned, most) - 1, now
        if self._allowance < 0:
            raise RateError(f"more than {REQUESTS_PER_SECOND} requests a second")
