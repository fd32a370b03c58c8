"""The messages of `sensorsim.proto`, its poses as arrays, and a client.

The classes are made from the compiled descriptor, and not generated, since generated code is tied to one version of
protobuf. They have a pool of their own, so a program may import AlpaSim's too.
"""

import importlib.resources
import types
from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from nerfjax.geometry import poses, rotations
from nerfjax.runtime import environment
from nerfjax.runtime.errors import InputError

grpc = environment.import_extra("grpc", "serve")

SERVICES = ("nre.grpc.protos.sensorsim.SensorsimService", "nurec.grpc.protos.sensorsim.SensorsimService")
"""NuRec's name until 26.10, which AlpaSim and CARLA use, and its name since."""

_DESCRIPTOR = importlib.resources.files(__package__).joinpath("sensorsim.binpb").read_bytes()
_pool = descriptor_pool.DescriptorPool()
_classes = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(_DESCRIPTOR).file, _pool)

messages = types.SimpleNamespace(**{kind.DESCRIPTOR.name: kind for kind in _classes.values()})
METHODS = {
    method.name: (_classes[method.input_type.full_name], _classes[method.output_type.full_name])
    for method in _pool.FindServiceByName(SERVICES[0]).methods
}
"""By name, the classes of each one's request and reply."""


class Refusal(InputError):
    """Bad input that has a better status than INVALID_ARGUMENT, such as "NOT_FOUND"."""

    def __init__(self, status: str, cause: str) -> None:
        super().__init__(cause)
        self.status = status


def connect(address: str) -> Any:
    """A client, whose methods take a request's fields: `connect("127.0.0.1:8080").get_available_scenes()`."""
    channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)])

    def method(name: str, request: Any, reply: Any) -> Any:
        call = channel.unary_unary(f"/{SERVICES[0]}/{name}", request.SerializeToString, reply.FromString)
        return lambda **fields: call(request(**fields))

    return types.SimpleNamespace(**{name: method(name, *kinds) for name, kinds in METHODS.items()})


def name_of(message: Any, field: str) -> str:
    """Of an enum's value."""
    known, number = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number, getattr(message, field)
    if number not in known:
        raise InputError(f"{field} has no value {number}")
    return known[number].name


def read_poses(given: Iterable[Any]) -> np.ndarray:
    """[n, 4, 4]."""
    rows = np.array([((v := x.vec).x, v.y, v.z, (q := x.quat).w, q.x, q.y, q.z) for x in given]).reshape(-1, 7)
    if not np.isfinite(rows).all():
        raise InputError("NaN or infinity in a pose")
    if (np.abs(np.linalg.norm(rows[:, 3:], axis=1) - 1) > 0.01).any():
        raise InputError("a pose is missing, or its quaternion is not of unit length")
    return np.asarray(poses.from_parts(rotations.to_matrix(rows[:, 3:]), rows[:, :3]))


def pose(matrix: Any) -> dict[str, Any]:
    vec, quat = matrix[:3, 3].tolist(), rotations.from_matrix(matrix[:3, :3]).tolist()
    return {"vec": dict(zip("xyz", vec, strict=True)), "quat": dict(zip("wxyz", quat, strict=True))}


def pose_pair(start: np.ndarray, end: np.ndarray | None = None) -> dict[str, Any]:
    return {"start_pose": pose(start), "end_pose": pose(start if end is None else end)}


def trajectory(microseconds: Iterable[int], matrices: np.ndarray) -> dict[str, Any]:
    return {"poses": [{"pose": pose(x), "timestamp_us": time} for time, x in zip(microseconds, matrices, strict=True)]}
