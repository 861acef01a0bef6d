"""Fetches what /sums lists over HTTP/3, many files at a time, and prints how many are right."""

import asyncio
import hashlib
import sys

from aioquic.asyncio import QuicConnectionProtocol, connect
from aioquic.h3.connection import H3Connection
from aioquic.h3.events import DataReceived
from aioquic.quic.configuration import QuicConfiguration


class Client(QuicConnectionProtocol):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.http, self.pending, self.slots = H3Connection(self._quic), {}, asyncio.Semaphore(50)

    def quic_event_received(self, event):
        for received in self.http.handle_event(event):
            done, body = self.pending[received.stream_id]
            if isinstance(received, DataReceived):
                body += received.data
            if received.stream_ended:
                done.set_result(body)

    async def get(self, path):
        async with self.slots:
            stream, done = self._quic.get_next_available_stream_id(), asyncio.Future()
            self.pending[stream] = done, bytearray()
            fields = {":method": "GET", ":scheme": "https", ":authority": "localhost", ":path": path, "x-other": "1"}
            self.http.send_headers(stream, [(name.encode(), value.encode()) for name, value in fields.items()], True)
            self.transmit()
            return await done

    async def is_right(self, line):
        expected, name = line.split("  ")
        return hashlib.sha256(await self.get("/" + name)).hexdigest() == expected


async def main():
    configuration = QuicConfiguration(alpn_protocols=["h3"], server_name="localhost", cafile="cert.pem")
    async with connect("127.0.0.1", int(sys.argv[1]), configuration=configuration, create_protocol=Client) as client:
        lines = (await client.get("/sums")).decode().splitlines()
        print(sum(await asyncio.gather(*map(client.is_right, lines))))


asyncio.run(main())
