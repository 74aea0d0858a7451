"""Offers the UUIDs among its arguments to the kubelet as `nvidia.com/gpu`. Its few messages are encoded here."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

DIRECTORY = "unix:///var/lib/kubelet/device-plugins"


def field(number, value):
    """A protobuf string or message of under 128 bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def list_and_watch(request, context):
    yield b"".join(field(1, field(1, uuid.encode()) + field(2, b"Healthy")) for uuid in sys.argv[1:])
    threading.Event().wait()


methods = {
    "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
    "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
    "Allocate": grpc.unary_unary_rpc_method_handler(lambda request, context: field(1, b"")),
}
server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
server.add_insecure_port(f"{DIRECTORY}/gpu.sock")
server.start()
kubelet = grpc.insecure_channel(f"{DIRECTORY}/kubelet.sock", [("grpc.default_authority", "localhost")])
register = kubelet.unary_unary("/v1beta1.Registration/Register")
register(field(1, b"v1beta1") + field(2, b"gpu.sock") + field(3, b"nvidia.com/gpu"), wait_for_ready=True)
server.wait_for_termination()
