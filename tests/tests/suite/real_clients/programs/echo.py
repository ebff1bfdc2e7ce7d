"""Usage: echo.py PORT CA_FILE NEWEST_VERSION SIZE...

Sends each size in one write, and prints it if the same bytes come back.
"""

import random
import socket
import ssl
import sys

port, ca, newest, *sizes = sys.argv[1:]
context = ssl.create_default_context(cafile=ca)
context.maximum_version = ssl.TLSVersion[newest.replace(".", "_")]

with context.wrap_socket(socket.create_connection(("127.0.0.1", int(port))), server_hostname="a.test") as tls:
    print(tls.version(), end=" ")
    with tls.makefile("rb") as answers:
        for size in map(int, sizes):
            data = random.Random(size).randbytes(size)
            tls.sendall(data)
            print(size if answers.read(size) == data else "garbled", end=" ")
    # It returns once the server has answered our close_notify with its own.
    tls.unwrap()
    print("closed")
