import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import need

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "clients/examples"


def output(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def survived(text):
    return int(re.search(r"survived (\d+)", text)[1])


@pytest.fixture(scope="module")
def node_folder(tmp_path_factory):
    folder = shutil.copytree(EXAMPLES / "node", tmp_path_factory.mktemp("node") / "example")
    output(
        need("npm"),
        "install",
        "--no-audit",
        "--no-fund",
        "typescript@5",
        "@bufbuild/buf@1",
        cwd=folder,
    )
    return folder


def test_the_agent_outlives_a_fall(mini):
    assert survived(output(sys.executable, EXAMPLES / "agent.py", mini.address)) > 45


def test_the_planner_gets_through_a_pipe(mini):
    assert survived(output(sys.executable, EXAMPLES / "planner.py", mini.address, 78)) == 78


def test_node_needs_only_the_proto_file(mini, node_folder):
    text = output(
        need("node"),
        node_folder / "play.js",
        ROOT / "protos/worldserve/v1/world.proto",
        mini.address,
    )
    assert "playing Flappy Bird" in text
    assert 10 < survived(text) < 60


def test_grpcurl(mini):
    need("grpcurl")
    text = output(EXAMPLES / "grpcurl.sh", mini.address)
    described, opened, *frames = json.loads("[" + text.replace("}\n{", "},{") + "]")
    assert described["world"] == opened["opened"]["world"]
    assert [frame["frame"]["index"] for frame in frames] == ["1", "2"]


def test_the_proto_file_is_clean_and_its_stubs_are_current(node_folder, tmp_path):
    from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

    from worldserve_client.v1.world_pb2 import DESCRIPTOR

    buf = node_folder / "node_modules/.bin/buf"
    output(buf, "lint", ROOT / "protos")
    output(
        buf,
        "build",
        ROOT / "protos",
        "--as-file-descriptor-set",
        "--exclude-source-info",
        "-o",
        tmp_path / "set.binpb",
    )
    (built,) = FileDescriptorSet.FromString((tmp_path / "set.binpb").read_bytes()).file
    for outer in built.message_type:
        for message in (outer, *outer.nested_type):  # a map has a nested type
            for field in message.field:
                field.ClearField("json_name")
    assert built == FileDescriptorProto.FromString(DESCRIPTOR.serialized_pb), "run make protos"


def test_the_pages_modules_are_well_typed(node_folder):
    page = ROOT / "clients/web/worldserve_web/page/main.js"
    flags = "--noEmit --allowJs --checkJs --strict --target es2023 --module es2022"
    output(node_folder / "node_modules/.bin/tsc", *flags.split(), page)
