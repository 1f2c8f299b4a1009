from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest

from tests.processes import figures
from worldserve.errors import WorldserveError
from worldserve.recording.captures.captures import Captures
from worldserve.recording.captures.footage import Footage
from worldserve.recording.captures.preview import preview_frames
from worldserve.recording.episodes import Recording

LOG = "time,key,state\n0.2,left,down\n0.35,space,down\n0.36,space,up\n0.5,left,up\n0.8,space,down\n"
HELD = ["", "", "left", "left", "left space", "", "", "", "space", "space"]


def film(path, times=tuple(n / 10 for n in range(10)), begins=0):
    """Frame i has the grey 20 * i."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 10, {"crf": "5"})
        stream.width, stream.height = 64, 32
        stream.codec_context.time_base = Fraction(1, 1000)
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(np.full((32, 64, 3), 20 * number, np.uint8))
            frame.pts, frame.time_base = round(1000 * (begins + time)), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return film(tmp_path_factory.mktemp("video") / "play.mp4")


def read(video, log, fps=None, offset=0):
    video.with_suffix(".csv").write_bytes(log.encode() if isinstance(log, str) else log)
    captures = Captures(video, None, fps, offset)
    return captures.rules, list(captures.episodes(8, 400))


def held(rules, game):
    return [" ".join(sorted(rules.keys_of(action))) for action in game.actions.tolist()]


def shown(game):
    return (game.frames.mean(axis=(1, 2, 3)) / 20).round().tolist()


def by_frame(delimiter=",", flags="01"):
    rows = ([flags[key in keys] for key in ("left", "space")] for keys in HELD)
    return "\n".join(delimiter.join(row) for row in [["Left", "Space"], *rows])


@pytest.mark.parametrize(
    "log",
    [
        LOG,
        "\ufeff" + LOG.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        LOG.replace(",", "\t").upper(),
        "My game, take 2\n\n" + LOG.replace("\n", "\n,,\n").replace(",s", ", s"),
        LOG.replace("time", "Time (s)").replace("left", "ArrowLeft").replace("space", "Key.space"),
        "\n".join(["time,key,state", *LOG.splitlines()[:0:-1]]),
        by_frame(),
        by_frame("\t", ["up", "down"]),
        by_frame().replace("Space", "Space,Notes").replace("0,0", "0,0,hi", 1),
        "Take 2;\n\n" + by_frame(";", ["FALSE", "TRUE"]) + "\n;\n",
    ],
)
def test_a_log_gives_the_same_keys_however_it_was_saved(video, log):
    rules, (game,) = read(video, log)
    assert held(rules, game) == HELD and shown(game) == list(range(10))
    assert (rules.fps, rules.aspect, rules.keys[0].bindings[0]) == (10, 2, "ArrowLeft")


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (LOG.replace("0.35", "0,35"), "line 3: there are more cells.*semicolons"),
        (LOG.replace("0.35", "soon"), "line 3: time must be a number, and is 'soon'"),
        (LOG.replace("0.35", "#VALUE!"), "line 3: time must be a number"),
        (by_frame().replace("Space", "Space,mood").replace("0,0", "0,0,hi", 1), "line 2: mood"),
        (LOG.replace("left", "\x1b[32mleft", 1), "line 2: .* is not the name of a key"),
        (LOG.replace("0.35", '"1,350"'), "one decimal mark"),
        (LOG.replace("left,up", "left,upp"), "line 5: state must be down or up"),
        (LOG.replace("0.", "1700000000."), "--offset"),
        (LOG.replace("time", "time (ms)"), "in seconds"),
        (LOG.partition("\n")[2], "no header"),
        (LOG.encode("utf-16"), "CSV UTF-8"),
        (by_frame() + "\n0,0", "11 filled rows for the 10 frames"),
        (by_frame().replace("1,1", "1,l"), "line 6: space must be a number"),
        ("", "no header"),
    ],
)
def test_a_log_that_cannot_be_read_names_the_cause(video, log, words):
    with pytest.raises(WorldserveError, match=words):
        read(video, log)


def test_a_varying_rate_is_evened_out_by_the_timestamps(tmp_path):
    times = [0, 0.1, 0.2, 0.3, 0.7, 0.8, 0.9]  # the recorder skips a screen that stands still
    rules, (game,) = read(film(tmp_path / "play.mkv", times, begins=5), LOG)
    assert shown(game) == [0, 1, 2, 3, 3, 3, 3, 4, 5, 6] and held(rules, game) == HELD


def test_the_usual_rate_is_found_in_spite_of_jitter_and_dropped_frames(tmp_path):
    times = [0, 0.106, 0.195, 0.305, 0.495, 0.605, 0.7, 0.804, 0.995, 1.1, 3.07]
    assert read(film(tmp_path / "play.mkv", times), LOG)[0].fps == 10


def test_an_offset_and_a_lower_rate(video):
    rules, (game,) = read(video, LOG, offset=0.1)
    assert held(rules, game) == ["", *HELD[:-1]]
    rules, (game,) = read(video, LOG, fps=5)
    assert shown(game) == [0, 2, 4, 6, 8] and held(rules, game) == HELD[::2]


def test_axes_rewards_endings_and_named_numbers(video):
    rows = (f"{n / 20},{n % 4 / 2 - 1},3,{n == 7:d},{8 <= n <= 11:d},{n}" for n in range(20))
    rules, (first, second) = read(
        video, "\n".join(["time,wheel,mouse_x,reward,terminated,info.x", *rows])
    )
    assert [(a.name, a.low, a.high) for a in rules.axes] == [("mouse_x", -6, 6), ("wheel", -1, 0.5)]
    assert first.axes.tolist() == [[0, 0], [6, 0], [6, -1], [6, 0], [6, -1]]
    assert first.rewards.tolist() == first.terminated.tolist() == [0, 0, 0, 0, 1]
    assert shown(second) == [6, 7, 8, 9] and second.numbers[:, 0].tolist() == [12, 14, 16, 18]
    assert second.truncated[-1] and rules.controls()["takes_mouse"]


def test_the_preview_shows_keys_only_where_they_are_held(video):
    read(video, LOG)
    frames = preview_frames(Captures(video, None, None, 0))
    assert [bool(np.ptp(frame[36:]) > 50) for frame in frames] == [bool(keys) for keys in HELD]


@pytest.mark.slow
def test_a_folder_of_pairs_becomes_a_recording(tmp_path):
    for name in ("a", "b"):
        film(tmp_path / f"{name}.MP4")
    (tmp_path / "a.csv").write_text(LOG)
    with pytest.raises(WorldserveError, match=r"b\.MP4 needs one key log"):
        Captures(tmp_path, None, None, 0)
    (tmp_path / "b.tsv").write_text("time\tkey\tstate\n0.1\tW\tdown")
    made = figures(
        "record", tmp_path / "out", "--video", tmp_path, "--size", 16, "--game-frames", 6
    )
    assert made["keys"] == "left, space, w" and (tmp_path / "out/preview.mp4").exists()
    assert [len(game) for game in Recording(tmp_path / "out").games] == [5] * 4


def test_the_usual_rate_of_a_video_whose_gaps_are_whole_and_half_periods():
    beats = np.random.default_rng(0).choice([1, 2, 2, 2, 2, 3, 4], 1500).cumsum()
    footage = SimpleNamespace(times=np.round(beats / 60, 3))
    assert Footage.usual_fps.fget(footage) == pytest.approx(30, abs=0.05)
