"""Calls gRPC's health service. Arguments: the method, the address, the name to connect for, and the authority."""
import sys
import threading
from pathlib import Path

import grpc

method, address, name, authority = sys.argv[1:]
pem = Path("client.pem").read_bytes() if Path("client.pem").exists() else None
credentials = grpc.ssl_channel_credentials(Path("ca.crt").read_bytes(), pem, pem)
options = [("grpc.ssl_target_name_override", name), ("grpc.default_authority", authority), ("grpc.enable_http_proxy", 0)]
STATUS = {b"\x08\x01": "SERVING", b"\x08\x02": "NOT_SERVING"}


def check(channel):
    print(STATUS[channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60)])


def watch(channel):
    """Follows one call through a GOAWAY, which takes the channel out of READY."""
    updates = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=180)
    first, ready, told = next(updates), threading.Event(), threading.Event()
    channel.subscribe(lambda state: (ready if state == grpc.ChannelConnectivity.READY else told).set())
    ready.wait()
    print(STATUS[first], flush=True)
    told.wait()
    print("told to go", flush=True)
    print(STATUS[next(updates)])
    updates.cancel()


with grpc.secure_channel(address, credentials, options) as channel:
    try:
        {"check": check, "watch": watch}[method](channel)
    except grpc.RpcError as error:
        print(error.code().name, error.details())
