"""Calls gRPC's health check. Arguments: the address, and a file with a certificate and its key, or nothing."""
import sys
from pathlib import Path

import grpc

address, who = sys.argv[1:]
pem = Path(who).read_bytes() if who else None
credentials = grpc.ssl_channel_credentials(Path("ca.crt").read_bytes(), pem, pem)
options = [("grpc.ssl_target_name_override", "a.test"), ("grpc.enable_http_proxy", 0)]
with grpc.secure_channel(address, credentials, options) as channel:
    try:
        answer = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60)
        print("SERVING" if answer == b"\x08\x01" else answer)
    except grpc.RpcError as error:
        print(error.code().name, error.details())
