"""The gRPC service: streams, access, limits, codecs and metrics."""
