#!/bin/sh
# Describes the world, then draws two frames. It needs no .proto file: the server has reflection.
set -eu
server="${1:-localhost:50051}"
grpcurl -plaintext "$server" worldserve.v1.WorldService/Describe
grpcurl -plaintext -d @ "$server" worldserve.v1.WorldService/Play <<'REQUESTS'
{"open": {"start": {"seed": 7}}}
{"input": {"id": 1, "keys": ["flap"]}}
{"input": {"id": 2}}
REQUESTS
