"""Starts a server and loads it, over gRPC and through the gateway.

Takes a model, the players to aim for, the most to try, seconds a try, and flags for the server.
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
        common = ["--sessions", target, "--seconds", seconds, "--ramp", float(seconds) / 2]
        search = load(server.address, *common, "--find-capacity", "--max-sessions", most)
        print(json.dumps({"grpc": search, "websocket": load(server.url, *common)}))


if __name__ == "__main__":
    main(*sys.argv[1:5], sys.argv[5:])
