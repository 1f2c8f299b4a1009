"""Prometheus metrics. Every label takes a few values, fixed or from the token file."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from worldserve.engine.engine import Engine
from worldserve.service.messages import OUTCOMES
from worldserve.version import VERSION

_SECONDS = (0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.0333, 0.05, 0.1, 0.25, 1, 5)
_WAIT_SECONDS = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def seconds(name: str, meaning: str) -> Histogram:
            return Histogram(
                f"worldserve_{name}_seconds", meaning, buckets=_SECONDS, registry=registry
            )

        def counter(name: str, meaning: str, label: str, values: list[str]) -> dict[str, Counter]:
            family = Counter(f"worldserve_{name}", meaning, [label], registry=registry)
            return {value: family.labels(value) for value in values}

        reasons = [outcome.reason for outcome in OUTCOMES.values()]
        self.queue = seconds("queue", "From a frame's tick to the start of its step.")
        self.model = seconds("model", "From the start of a frame's step until it is on the host.")
        self.encode = seconds("encode", "Encoding a frame.")
        self.tick_to_send = seconds("tick_to_send", "From a real-time frame's tick to its sending.")
        self.frames = counter("frames", "Frames sent.", "mode", ["realtime", "lockstep"])
        self.late = Counter(
            "worldserve_late_frames",
            "Real-time frames sent more than a period after their place in their tick.",
            registry=registry,
        )
        self.throttled = counter(
            "throttled_frames",
            "Frames sent while a slow network cost their session this.",
            "cost",
            ["quality", "speed"],
        )
        self.sent_bytes = Counter(
            "worldserve_sent_bytes", "Sent to sessions, backups included.", registry=registry
        )
        self.backup_bytes = Counter(
            "worldserve_backup_bytes", "Sent to clients as backups.", registry=registry
        )
        self.batch_size = Histogram(
            "worldserve_batch_size",
            "Sessions a step.",
            buckets=(1, 2, 4, 8, 16, 32),
            registry=registry,
        )
        self.refusals = counter("refusals", "Calls refused before any session.", "reason", reasons)
        self.rejections = counter("rejections", "Requests refused in a session.", "reason", reasons)
        self.endings = counter(
            "endings", "Sessions ended.", "reason", ["closed", "dropped", *reasons]
        )
        self.gave_way = counter("gave_way", "Players sent to the back.", "reason", ["idle", "turn"])
        waits = Histogram(
            "worldserve_line_wait_seconds",
            "Waits in the line that have ended.",
            ["outcome"],
            buckets=_WAIT_SECONDS,
            registry=registry,
        )
        self.line_wait = {outcome: waits.labels(outcome) for outcome in ("admitted", "left")}
        self.usage_sessions, self.usage_frames = (
            Counter(f"worldserve_usage_{name}", meaning, ["label"], registry=registry)
            for name, meaning in [
                ("sessions", "Sessions opened, by the token's label."),
                ("frames", "Frames drawn, by the token's label."),
            ]
        )

    def watch(self, engine: Engine) -> None:
        self.registry.register(_EngineCollector(engine))


class _EngineCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        engine, census = self._engine, self._engine.census()
        sessions = GaugeMetricFamily("worldserve_sessions", "Slots in use.", labels=["state"])
        for state in ("realtime", "paused", "lockstep", "parked"):
            sessions.add_metric([state], census[state])
        yield sessions
        waits = engine.waits()
        yield GaugeMetricFamily("worldserve_line_length", "Clients in the line.", len(waits))
        yield GaugeMetricFamily(
            "worldserve_line_longest_wait_seconds",
            "Of those who are still in the line.",
            max(waits, default=0),
        )
        yield InfoMetricFamily(
            "worldserve",
            "The release, and the weights that it serves.",
            {
                "version": VERSION,
                "model": engine.description.name,
                "fingerprint": engine.model.fingerprint,
            },
        )
        yield GaugeMetricFamily("worldserve_slots", "Slots in all.", engine.model.slots)
        yield GaugeMetricFamily(
            "worldserve_realtime_capacity",
            "Seats for real-time players.",
            engine.scheduler.realtime_capacity,
        )
        yield GaugeMetricFamily(
            "worldserve_device_memory_bytes",
            "Held on the GPU; on a CPU, set aside for sessions.",
            engine.model.memory_bytes(),
        )
        yield CounterMetricFamily(
            "worldserve_skipped_ticks",
            "Real-time ticks that got no frame because the device was behind.",
            engine.scheduler.skipped_ticks,
        )
        yield CounterMetricFamily(
            "worldserve_starved_ticks",
            "Real-time ticks that got no frame because the session had no credit.",
            engine.scheduler.starved_ticks,
        )
