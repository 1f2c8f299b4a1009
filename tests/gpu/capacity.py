"""Starts a server and loads it, over gRPC and through the gateway. Takes a model's name."""

import json
import sys
import tempfile

from tests.processes import run, serve


def load(address, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        result = run("load", address, "--json", "--report", folder, *arguments)
    print(result.stderr, file=sys.stderr)
    return json.loads(result.stdout)


def main(name, tiny):
    most, target, seconds = (2, 1, 0.5) if tiny else (52, 40, 6)
    with serve(name, "--max-sessions", most, *(["--no-compile"] if tiny else [])) as server:
        print(server.log, file=sys.stderr)
        common = ["--sessions", target, "--seconds", seconds, "--ramp", seconds / 2]
        search = load(server.address, *common, "--find-capacity", "--max-sessions", most)
        print(json.dumps({"grpc": search, "websocket": load(server.url, *common)}))


if __name__ == "__main__":
    main(sys.argv[1], "--tiny" in sys.argv)
