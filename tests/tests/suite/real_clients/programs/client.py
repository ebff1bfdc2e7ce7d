"""Usage: client.py PORT CA_FILE NEWEST_VERSION [IDENTITY_FILE]"""

import socket
import ssl
import sys

port, ca, newest, *identity = sys.argv[1:]
context = ssl.create_default_context(cafile=ca)
context.maximum_version = ssl.TLSVersion[newest.replace(".", "_")]
if identity:
    context.load_cert_chain(*identity)

session = None
for _ in range(2):
    tcp = socket.create_connection(("127.0.0.1", int(port)))
    with context.wrap_socket(tcp, server_hostname="a.test", session=session, suppress_ragged_eofs=False) as tls:
        tls.sendall(b"GET / HTTP/1.0\r\n\r\n")
        print(tls.makefile().read())
        session = tls.session
