"""Usage: delayed_links.py MS PORT... Relays to each port on loopback, with that delay each way.

Prints the relays' addresses on one line.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys

DELAY_S = int(sys.argv[1]) / 1000


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(ConnectionError):
        while data := await reader.read(1 << 16):
            loop.call_later(DELAY_S, writer.write, data)
    loop.call_later(DELAY_S, writer.close)


async def relay(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await asyncio.sleep(2 * DELAY_S)  # TCP's own handshake would take a round trip.
    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def main() -> None:
    servers = [
        await asyncio.start_server(functools.partial(relay, int(port)), "127.0.0.1", 0)
        for port in sys.argv[2:]
    ]
    print(",".join(f"127.0.0.1:{each.sockets[0].getsockname()[1]}" for each in servers), flush=True)
    await asyncio.Event().wait()


asyncio.run(main())
