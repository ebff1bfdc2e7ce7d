"""Asks an HTTP/3 server on loopback for each authority, and if it is anonymous again with its ticket."""

import asyncio
import sys

from aioquic.asyncio.client import connect
from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived, HeadersReceived
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.events import ConnectionTerminated, HandshakeCompleted, StreamDataReceived


class Client(QuicConnectionProtocol):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.http = H3Connection(self._quic)
        self.answers = asyncio.Queue()
        self.answer = b""

    def quic_event_received(self, event):
        if isinstance(event, HandshakeCompleted):
            print("resumed" if event.session_resumed else "full")
        if isinstance(event, ConnectionTerminated):
            self.answers.put_nowait(f"closed {event.error_code:#x}")
        for each in self.http.handle_event(event):
            if isinstance(each, HeadersReceived):
                self.answer = dict(each.headers)[b":status"] + b" "
            if isinstance(each, DataReceived):
                self.answer += each.data
        # Its HTTP layer misses an end that follows a GREASE frame.
        if isinstance(event, StreamDataReceived) and event.end_stream and event.stream_id % 4 == 0:
            self.answers.put_nowait(self.answer.decode().strip())

    async def get(self, authority):
        head = [(b":method", b"GET"), (b":scheme", b"https"), (b":authority", authority.encode()), (b":path", b"/")]
        self.http.send_headers(self._quic.get_next_available_stream_id(), head, end_stream=True)
        self.transmit()
        return await self.answers.get()


async def main(port, identity, *authorities):
    tickets = [None]
    # It has 1,024 bytes for a hello that resumes, which is too few for a ticket that holds a certificate.
    for _ in range(1 if identity else 2):
        settings = QuicConfiguration(alpn_protocols=["h3"], server_name=authorities[0], session_ticket=tickets[-1])
        settings.load_verify_locations("servers.crt")
        if identity:
            settings.load_cert_chain(f"{identity}.crt", f"{identity}.key")
        options = {"configuration": settings, "create_protocol": Client, "session_ticket_handler": tickets.append}
        async with connect("127.0.0.1", int(port), **options) as client:
            for authority in authorities:
                print(await client.get(authority))


asyncio.run(main(*sys.argv[1:]))
