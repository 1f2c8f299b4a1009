"""The wire contract as JSON, from which the page encodes and decodes: it keeps no copy."""

from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from worldserve_client.v1 import world_pb2 as pb


def wire_schema() -> dict[str, Any]:
    file = FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    return {
        "messages": {
            message.name: [_field(field) for field in message.field]
            for outer in file.message_type
            for message in (outer, *outer.nested_type)  # a map is a list of nested entries
        },
        "enums": {value.name: value.number for enum in file.enum_type for value in enum.value},
    }


def _field(field: FieldDescriptorProto) -> dict[str, Any]:
    kind = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    return {
        "name": field.name,
        "number": field.number,
        "type": field.type_name.rpartition(".")[2] if kind == "message" else kind,
        "repeated": field.label == FieldDescriptor.LABEL_REPEATED,
        "optional": field.HasField("oneof_index") or kind == "message",
    }
