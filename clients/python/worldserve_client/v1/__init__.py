"""Generated from protos/worldserve/v1/world.proto by `make protos`."""
