"""Which frame lies in which place of a shelf. No torch."""

from dataclasses import dataclass, field


@dataclass
class Ring:
    """The first frames are the sink, and stay. Of the others, the oldest gives way."""

    size: int
    sink: int = 0
    frames: list[int] = field(default_factory=list)  # by place; the filled places come first
    moved_back: int = 0  # how far the frames after the sink have been moved towards it

    def admit(self, frame: int) -> int:
        """The frame's place."""
        if frame not in self.frames:
            if len(self.frames) < self.size:
                self.frames.append(frame)
            else:
                self.frames[self.frames.index(min(self.frames[self.sink :]))] = frame
        return self.frames.index(frame)

    def close_up(self, last_position: int) -> int:
        """Keep the newest frame within `last_position` of the sink. Returns this call's move."""
        move = max(0, self.position(max(self.frames)) - last_position) if self.sink else 0
        self.moved_back += move
        return move

    def position(self, frame: int) -> int:
        """Only distances matter to attention, so a sink always begins at 0."""
        if not self.sink:
            return frame
        in_sink = frame in self.frames[: self.sink]
        return frame - self.frames[0] - (0 if in_sink else self.moved_back)
