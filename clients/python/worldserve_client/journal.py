"""What a client keeps so that its world can go on anywhere: a start, and the requests since."""

from collections import deque
from dataclasses import dataclass, field

from worldserve_client.frame import Frame
from worldserve_client.held_frames import with_frames
from worldserve_client.v1 import world_pb2 as pb


@dataclass
class Journal:
    """In real time it keeps prompts and held keys only: presses belong to a moment that is past."""

    realtime: bool
    _start: pb.Start | None = None  # with a backup as it came, which later ones refer to
    applied: list[pb.PlayRequest] = field(default_factory=list)  # inputs, since `start`
    unanswered: list[pb.PlayRequest] = field(default_factory=list)
    held: pb.Input = field(default_factory=pb.Input)  # with the newest input's id
    paused: bool = False
    _pieces: list[bytes] = field(default_factory=list)
    _covered: int = 0  # of `applied`, by the backup that is arriving
    _recent: deque[Frame] = field(default_factory=deque)
    _lacking: list[Frame] = field(default_factory=list)  # in `_start`
    _lacking_next: list[Frame] = field(default_factory=list)  # in the backup that is arriving
    _whole: pb.Start | None = None  # `_start` with those frames, once it has been asked for

    @property
    def start(self) -> pb.Start | None:
        """None when the world has run on with no backups."""
        if self._start and self._lacking and not self._whole:
            self._whole = pb.Start(save=with_frames(self._start.save, self._lacking))
        return self._whole or self._start

    def begin(self, start: pb.Start | None) -> None:
        self._start, self.applied, self._pieces = start, [], []
        self._lacking, self._whole = [], None

    def hold(self, frame: Frame, count: int) -> None:
        """Keep the newest `count` frames that have come, which backups may leave out."""
        if not (self._recent and self._recent[-1] is frame):
            self._recent.append(frame)
        while len(self._recent) > count:
            self._recent.popleft()

    def begin_with_seed(self, start: pb.Start, seed: int) -> None:
        """The server chooses a seed when the start has none."""
        if not start.save:
            start.seed = seed
        self.begin(start)

    def add_piece(self, backup: pb.Backup) -> None:
        if not self._pieces:
            self._covered = len(self.applied)
            self._lacking_next = list(self._recent)[-backup.frames :] if backup.frames else []
        previous = self._start.save if self._start and backup.kept else b""
        self._pieces += [previous[each.offset : each.offset + each.length] for each in backup.kept]
        self._pieces.append(backup.piece)
        if backup.last:
            since = self.applied[self._covered :]
            self.begin(pb.Start(save=b"".join(self._pieces)))
            self.applied, self._lacking = since, self._lacking_next

    def see(self, frame: Frame) -> None:
        """A step's last frame answers the inputs that it applied."""
        if frame.remaining:
            return
        newest = frame.prompt_id if self.realtime else frame.input_id
        for request in list(self.unanswered):
            if request.HasField("restart"):  # what follows is for the next world
                break
            if 0 < request.input.id <= newest:
                self.unanswered.remove(request)
                self.applied.append(request)

    def awaits(self, kind: str) -> bool:
        return any(request.WhichOneof("kind") == kind for request in self.unanswered)

    def answer(self, kind: str) -> pb.PlayRequest:
        """Take off the oldest request of this kind: only refusals come out of order."""
        kinds = [request.WhichOneof("kind") for request in self.unanswered]
        place = kinds.index(kind)
        if kind == "restart":  # prompts that still waited were meant for the old world
            self.unanswered[:place] = []
            place = 0
        return self.unanswered.pop(place)

    def refuse(self, problem: pb.Problem) -> int:
        """Take off the refused request, and return its id."""
        for place, request in enumerate(self.unanswered):
            # An older server quotes only inputs, and otherwise means the oldest other request.
            by_input = not problem.request_id and request.input.id == problem.input_id
            if by_input or request.id == problem.request_id:
                return self.unanswered.pop(place).id
        return problem.request_id

    def optional_requests(self) -> list[pb.PlayRequest]:
        """Those that the world can go on without. A lockstep input may have been applied."""
        return [each for each in self.unanswered if self.realtime or not each.HasField("input")]

    def resume(self, *, from_start: bool) -> list[pb.PlayRequest]:
        """The requests that a new stream has to be sent, in order."""
        self._pieces = []
        if from_start:
            self.applied, self.unanswered = [], self.applied + self.unanswered
        if not self.realtime:
            return self.unanswered
        replaced = [each for each in self.unanswered if each.HasField("input")][:-1]
        self.unanswered = [each for each in self.unanswered if each not in replaced]
        return self.unanswered

    def fork(self) -> "Journal":
        held = pb.Input(id=self.held.id)
        return Journal(self.realtime, self.start, list(self.applied), held=held)
