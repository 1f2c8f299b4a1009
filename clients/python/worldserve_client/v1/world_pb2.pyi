from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Mode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODE_UNSPECIFIED: _ClassVar[Mode]
    MODE_LOCKSTEP: _ClassVar[Mode]
    MODE_REALTIME: _ClassVar[Mode]

class Codec(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CODEC_UNSPECIFIED: _ClassVar[Codec]
    CODEC_JPEG: _ClassVar[Codec]
    CODEC_PNG: _ClassVar[Codec]
    CODEC_WEBP: _ClassVar[Codec]
    CODEC_RAW: _ClassVar[Codec]
    CODEC_VIDEO: _ClassVar[Codec]

class Video(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    VIDEO_UNSPECIFIED: _ClassVar[Video]
    VIDEO_VP9_420: _ClassVar[Video]
    VIDEO_VP9_444: _ClassVar[Video]

class Throttled(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    THROTTLED_UNSPECIFIED: _ClassVar[Throttled]
    THROTTLED_QUALITY: _ClassVar[Throttled]
    THROTTLED_SPEED: _ClassVar[Throttled]

class GaveWay(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    GAVE_WAY_UNSPECIFIED: _ClassVar[GaveWay]
    GAVE_WAY_IDLE: _ClassVar[GaveWay]
    GAVE_WAY_TURN: _ClassVar[GaveWay]
MODE_UNSPECIFIED: Mode
MODE_LOCKSTEP: Mode
MODE_REALTIME: Mode
CODEC_UNSPECIFIED: Codec
CODEC_JPEG: Codec
CODEC_PNG: Codec
CODEC_WEBP: Codec
CODEC_RAW: Codec
CODEC_VIDEO: Codec
VIDEO_UNSPECIFIED: Video
VIDEO_VP9_420: Video
VIDEO_VP9_444: Video
THROTTLED_UNSPECIFIED: Throttled
THROTTLED_QUALITY: Throttled
THROTTLED_SPEED: Throttled
GAVE_WAY_UNSPECIFIED: GaveWay
GAVE_WAY_IDLE: GaveWay
GAVE_WAY_TURN: GaveWay

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("world", "slots", "realtime_capacity", "version", "fingerprint")
    WORLD_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    REALTIME_CAPACITY_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    world: World
    slots: int
    realtime_capacity: int
    version: str
    fingerprint: str
    def __init__(self, world: _Optional[_Union[World, _Mapping]] = ..., slots: _Optional[int] = ..., realtime_capacity: _Optional[int] = ..., version: _Optional[str] = ..., fingerprint: _Optional[str] = ...) -> None: ...

class World(_message.Message):
    __slots__ = ("name", "title", "width", "height", "aspect", "fps", "frames_per_step", "keys", "takes_mouse", "takes_prompt", "start_images", "views", "takes_frame_actions", "axes", "combinations", "info")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    ASPECT_FIELD_NUMBER: _ClassVar[int]
    FPS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_PER_STEP_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    TAKES_MOUSE_FIELD_NUMBER: _ClassVar[int]
    TAKES_PROMPT_FIELD_NUMBER: _ClassVar[int]
    START_IMAGES_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    TAKES_FRAME_ACTIONS_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    COMBINATIONS_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    name: str
    title: str
    width: int
    height: int
    aspect: float
    fps: float
    frames_per_step: int
    keys: _containers.RepeatedCompositeFieldContainer[Key]
    takes_mouse: bool
    takes_prompt: bool
    start_images: int
    views: _containers.RepeatedScalarFieldContainer[str]
    takes_frame_actions: bool
    axes: _containers.RepeatedCompositeFieldContainer[Axis]
    combinations: _containers.RepeatedCompositeFieldContainer[Combination]
    info: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., title: _Optional[str] = ..., width: _Optional[int] = ..., height: _Optional[int] = ..., aspect: _Optional[float] = ..., fps: _Optional[float] = ..., frames_per_step: _Optional[int] = ..., keys: _Optional[_Iterable[_Union[Key, _Mapping]]] = ..., takes_mouse: bool = ..., takes_prompt: bool = ..., start_images: _Optional[int] = ..., views: _Optional[_Iterable[str]] = ..., takes_frame_actions: bool = ..., axes: _Optional[_Iterable[_Union[Axis, _Mapping]]] = ..., combinations: _Optional[_Iterable[_Union[Combination, _Mapping]]] = ..., info: _Optional[_Iterable[str]] = ...) -> None: ...

class Key(_message.Message):
    __slots__ = ("name", "bindings", "momentary")
    NAME_FIELD_NUMBER: _ClassVar[int]
    BINDINGS_FIELD_NUMBER: _ClassVar[int]
    MOMENTARY_FIELD_NUMBER: _ClassVar[int]
    name: str
    bindings: _containers.RepeatedScalarFieldContainer[str]
    momentary: bool
    def __init__(self, name: _Optional[str] = ..., bindings: _Optional[_Iterable[str]] = ..., momentary: bool = ...) -> None: ...

class Axis(_message.Message):
    __slots__ = ("name", "low", "high")
    NAME_FIELD_NUMBER: _ClassVar[int]
    LOW_FIELD_NUMBER: _ClassVar[int]
    HIGH_FIELD_NUMBER: _ClassVar[int]
    name: str
    low: float
    high: float
    def __init__(self, name: _Optional[str] = ..., low: _Optional[float] = ..., high: _Optional[float] = ...) -> None: ...

class Combination(_message.Message):
    __slots__ = ("keys",)
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, keys: _Optional[_Iterable[str]] = ...) -> None: ...

class PlayRequest(_message.Message):
    __slots__ = ("open", "input", "credit", "pause", "restart", "fork", "save", "close", "hand_over", "reserve", "id", "receipt")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    PAUSE_FIELD_NUMBER: _ClassVar[int]
    RESTART_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    HAND_OVER_FIELD_NUMBER: _ClassVar[int]
    RESERVE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    open: Open
    input: Input
    credit: int
    pause: bool
    restart: Start
    fork: Fork
    save: Save
    close: Close
    hand_over: Save
    reserve: Reserve
    id: int
    receipt: Receipt
    def __init__(self, open: _Optional[_Union[Open, _Mapping]] = ..., input: _Optional[_Union[Input, _Mapping]] = ..., credit: _Optional[int] = ..., pause: bool = ..., restart: _Optional[_Union[Start, _Mapping]] = ..., fork: _Optional[_Union[Fork, _Mapping]] = ..., save: _Optional[_Union[Save, _Mapping]] = ..., close: _Optional[_Union[Close, _Mapping]] = ..., hand_over: _Optional[_Union[Save, _Mapping]] = ..., reserve: _Optional[_Union[Reserve, _Mapping]] = ..., id: _Optional[int] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("frames", "arrivals", "sent", "busy")
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    ARRIVALS_FIELD_NUMBER: _ClassVar[int]
    SENT_FIELD_NUMBER: _ClassVar[int]
    BUSY_FIELD_NUMBER: _ClassVar[int]
    frames: int
    arrivals: _containers.RepeatedScalarFieldContainer[int]
    sent: int
    busy: int
    def __init__(self, frames: _Optional[int] = ..., arrivals: _Optional[_Iterable[int]] = ..., sent: _Optional[int] = ..., busy: _Optional[int] = ...) -> None: ...

class Open(_message.Message):
    __slots__ = ("mode", "codec", "quality", "start", "credit", "resumable", "world_token", "backups", "paused", "wait", "returning", "may_set_aside", "holds_frames", "videos", "adaptive")
    MODE_FIELD_NUMBER: _ClassVar[int]
    CODEC_FIELD_NUMBER: _ClassVar[int]
    QUALITY_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    RESUMABLE_FIELD_NUMBER: _ClassVar[int]
    WORLD_TOKEN_FIELD_NUMBER: _ClassVar[int]
    BACKUPS_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    RETURNING_FIELD_NUMBER: _ClassVar[int]
    MAY_SET_ASIDE_FIELD_NUMBER: _ClassVar[int]
    HOLDS_FRAMES_FIELD_NUMBER: _ClassVar[int]
    VIDEOS_FIELD_NUMBER: _ClassVar[int]
    ADAPTIVE_FIELD_NUMBER: _ClassVar[int]
    mode: Mode
    codec: Codec
    quality: int
    start: Start
    credit: int
    resumable: bool
    world_token: str
    backups: bool
    paused: bool
    wait: bool
    returning: bool
    may_set_aside: bool
    holds_frames: bool
    videos: _containers.RepeatedScalarFieldContainer[Video]
    adaptive: bool
    def __init__(self, mode: _Optional[_Union[Mode, str]] = ..., codec: _Optional[_Union[Codec, str]] = ..., quality: _Optional[int] = ..., start: _Optional[_Union[Start, _Mapping]] = ..., credit: _Optional[int] = ..., resumable: bool = ..., world_token: _Optional[str] = ..., backups: bool = ..., paused: bool = ..., wait: bool = ..., returning: bool = ..., may_set_aside: bool = ..., holds_frames: bool = ..., videos: _Optional[_Iterable[_Union[Video, str]]] = ..., adaptive: bool = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("seed", "prompt", "save", "images", "view")
    SEED_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    SAVE_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    seed: int
    prompt: str
    save: bytes
    images: _containers.RepeatedScalarFieldContainer[bytes]
    view: str
    def __init__(self, seed: _Optional[int] = ..., prompt: _Optional[str] = ..., save: _Optional[bytes] = ..., images: _Optional[_Iterable[bytes]] = ..., view: _Optional[str] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("id", "keys", "mouse_x", "mouse_y", "prompt", "frames", "axes")
    class AxesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    MOUSE_X_FIELD_NUMBER: _ClassVar[int]
    MOUSE_Y_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    id: int
    keys: _containers.RepeatedScalarFieldContainer[str]
    mouse_x: float
    mouse_y: float
    prompt: str
    frames: _containers.RepeatedCompositeFieldContainer[FrameAction]
    axes: _containers.ScalarMap[str, float]
    def __init__(self, id: _Optional[int] = ..., keys: _Optional[_Iterable[str]] = ..., mouse_x: _Optional[float] = ..., mouse_y: _Optional[float] = ..., prompt: _Optional[str] = ..., frames: _Optional[_Iterable[_Union[FrameAction, _Mapping]]] = ..., axes: _Optional[_Mapping[str, float]] = ...) -> None: ...

class FrameAction(_message.Message):
    __slots__ = ("keys", "mouse_x", "mouse_y")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    MOUSE_X_FIELD_NUMBER: _ClassVar[int]
    MOUSE_Y_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[str]
    mouse_x: float
    mouse_y: float
    def __init__(self, keys: _Optional[_Iterable[str]] = ..., mouse_x: _Optional[float] = ..., mouse_y: _Optional[float] = ...) -> None: ...

class Fork(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Save(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Close(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Reserve(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class PlayResponse(_message.Message):
    __slots__ = ("opened", "frame", "forked", "saved", "rejected", "failed", "backup", "waiting")
    OPENED_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    FORKED_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    BACKUP_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    opened: Opened
    frame: Frame
    forked: Forked
    saved: Saved
    rejected: Problem
    failed: Problem
    backup: Backup
    waiting: Waiting
    def __init__(self, opened: _Optional[_Union[Opened, _Mapping]] = ..., frame: _Optional[_Union[Frame, _Mapping]] = ..., forked: _Optional[_Union[Forked, _Mapping]] = ..., saved: _Optional[_Union[Saved, _Mapping]] = ..., rejected: _Optional[_Union[Problem, _Mapping]] = ..., failed: _Optional[_Union[Problem, _Mapping]] = ..., backup: _Optional[_Union[Backup, _Mapping]] = ..., waiting: _Optional[_Union[Waiting, _Mapping]] = ...) -> None: ...

class Waiting(_message.Message):
    __slots__ = ("place", "gave_way", "look_elsewhere")
    PLACE_FIELD_NUMBER: _ClassVar[int]
    GAVE_WAY_FIELD_NUMBER: _ClassVar[int]
    LOOK_ELSEWHERE_FIELD_NUMBER: _ClassVar[int]
    place: int
    gave_way: GaveWay
    look_elsewhere: bool
    def __init__(self, place: _Optional[int] = ..., gave_way: _Optional[_Union[GaveWay, str]] = ..., look_elsewhere: bool = ...) -> None: ...

class Opened(_message.Message):
    __slots__ = ("session_id", "world", "seed", "world_token", "frame", "backups", "scene", "held_frames", "video")
    SESSION_ID_FIELD_NUMBER: _ClassVar[int]
    WORLD_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    WORLD_TOKEN_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    BACKUPS_FIELD_NUMBER: _ClassVar[int]
    SCENE_FIELD_NUMBER: _ClassVar[int]
    HELD_FRAMES_FIELD_NUMBER: _ClassVar[int]
    VIDEO_FIELD_NUMBER: _ClassVar[int]
    session_id: str
    world: World
    seed: int
    world_token: str
    frame: Frame
    backups: bool
    scene: Scene
    held_frames: int
    video: Video
    def __init__(self, session_id: _Optional[str] = ..., world: _Optional[_Union[World, _Mapping]] = ..., seed: _Optional[int] = ..., world_token: _Optional[str] = ..., frame: _Optional[_Union[Frame, _Mapping]] = ..., backups: bool = ..., scene: _Optional[_Union[Scene, _Mapping]] = ..., held_frames: _Optional[int] = ..., video: _Optional[_Union[Video, str]] = ...) -> None: ...

class Scene(_message.Message):
    __slots__ = ("prompt", "view", "from_images")
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    FROM_IMAGES_FIELD_NUMBER: _ClassVar[int]
    prompt: str
    view: str
    from_images: bool
    def __init__(self, prompt: _Optional[str] = ..., view: _Optional[str] = ..., from_images: bool = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("index", "data", "ended", "input_id", "tick", "timings", "place", "remaining", "prompt_id", "reward", "info", "prompt", "throttled")
    class InfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    INDEX_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    INPUT_ID_FIELD_NUMBER: _ClassVar[int]
    TICK_FIELD_NUMBER: _ClassVar[int]
    TIMINGS_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    REMAINING_FIELD_NUMBER: _ClassVar[int]
    PROMPT_ID_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    THROTTLED_FIELD_NUMBER: _ClassVar[int]
    index: int
    data: bytes
    ended: bool
    input_id: int
    tick: int
    timings: Timings
    place: int
    remaining: int
    prompt_id: int
    reward: float
    info: _containers.ScalarMap[str, float]
    prompt: str
    throttled: Throttled
    def __init__(self, index: _Optional[int] = ..., data: _Optional[bytes] = ..., ended: bool = ..., input_id: _Optional[int] = ..., tick: _Optional[int] = ..., timings: _Optional[_Union[Timings, _Mapping]] = ..., place: _Optional[int] = ..., remaining: _Optional[int] = ..., prompt_id: _Optional[int] = ..., reward: _Optional[float] = ..., info: _Optional[_Mapping[str, float]] = ..., prompt: _Optional[str] = ..., throttled: _Optional[_Union[Throttled, str]] = ...) -> None: ...

class Timings(_message.Message):
    __slots__ = ("input_wait", "queue", "model", "encode", "total")
    INPUT_WAIT_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ENCODE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    input_wait: int
    queue: int
    model: int
    encode: int
    total: int
    def __init__(self, input_wait: _Optional[int] = ..., queue: _Optional[int] = ..., model: _Optional[int] = ..., encode: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...

class Forked(_message.Message):
    __slots__ = ("world_token",)
    WORLD_TOKEN_FIELD_NUMBER: _ClassVar[int]
    world_token: str
    def __init__(self, world_token: _Optional[str] = ...) -> None: ...

class Saved(_message.Message):
    __slots__ = ("blob", "draining")
    BLOB_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    blob: bytes
    draining: bool
    def __init__(self, blob: _Optional[bytes] = ..., draining: bool = ...) -> None: ...

class Backup(_message.Message):
    __slots__ = ("piece", "last", "kept", "frames")
    PIECE_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    KEPT_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    piece: bytes
    last: bool
    kept: _containers.RepeatedCompositeFieldContainer[Stretch]
    frames: int
    def __init__(self, piece: _Optional[bytes] = ..., last: bool = ..., kept: _Optional[_Iterable[_Union[Stretch, _Mapping]]] = ..., frames: _Optional[int] = ...) -> None: ...

class Stretch(_message.Message):
    __slots__ = ("offset", "length")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    offset: int
    length: int
    def __init__(self, offset: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...

class CompactSave(_message.Message):
    __slots__ = ("save", "parts", "frames")
    SAVE_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    save: bytes
    parts: _containers.RepeatedScalarFieldContainer[bytes]
    frames: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, save: _Optional[bytes] = ..., parts: _Optional[_Iterable[bytes]] = ..., frames: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Problem(_message.Message):
    __slots__ = ("code", "message", "input_id", "retry_ms", "attempts", "request_id")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    INPUT_ID_FIELD_NUMBER: _ClassVar[int]
    RETRY_MS_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    code: str
    message: str
    input_id: int
    retry_ms: int
    attempts: int
    request_id: int
    def __init__(self, code: _Optional[str] = ..., message: _Optional[str] = ..., input_id: _Optional[int] = ..., retry_ms: _Optional[int] = ..., attempts: _Optional[int] = ..., request_id: _Optional[int] = ...) -> None: ...

class GetMetricsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetMetricsResponse(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...
