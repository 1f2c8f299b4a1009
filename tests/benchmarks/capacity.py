"""Starts a server and loads it, over gRPC and through the gateway.

Takes a model, the players to aim for, the most to try, seconds a try, and flags for the server.
If the first two numbers are equal, it tries only that many.
"""

import json
import sys
import tempfile

from tests.processes import run, serve


def load(address, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        result = run("load", address, "--json", "--report", folder, *arguments)
    print(result.stderr, file=sys.stderr)
    return json.loads(result.stdout)


def main(name, target, most, seconds, flags):
    with serve(name, "--max-sessions", most, *flags) as server:
        print(server.log, file=sys.stderr)
        ramp = min(float(seconds) / 2, 4)
        common = ["--sessions", target, "--seconds", seconds, "--ramp", ramp]
        search = ["--find-capacity", "--max-sessions", most] * (target != most)
        grpc = load(server.address, *common, *search)
        print(json.dumps({"grpc": grpc, "websocket": load(server.url, *common)}))


if __name__ == "__main__":
    main(*sys.argv[1:5], sys.argv[5:])
