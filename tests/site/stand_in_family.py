"""The stand-in, as a family that some other package has installed."""

from tests.stand_in import from_environment
from worldserve import Family, FamilyConfig


class StandInFamily(Family):
    config_type = FamilyConfig
    presets = {"stand-in": FamilyConfig(family="stand-in", name="stand-in")}  # noqa: RUF012

    def load(self, config, folder, runtime, slots):
        return from_environment(slots)
