"""A ProxyCommand for `ssh` that adds a delay: `delayed_link.py HOST PORT SECONDS`, each way."""

import asyncio
import sys
import time


async def relay(
    reader: asyncio.StreamReader, writer: asyncio.WriteTransport, delay_s: float
) -> None:
    on_the_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (piece := await on_the_way.get())[1]:
            await asyncio.sleep(max(0.0, piece[0] - time.monotonic()))
            writer.write(piece[1])

    delivering, data = asyncio.create_task(deliver()), b"!"
    while data:
        data = await reader.read(2**18)
        on_the_way.put_nowait((time.monotonic() + delay_s, data))
    await delivering


async def main(host: str, port: str, delay_s: str) -> None:
    loop, own = asyncio.get_running_loop(), asyncio.StreamReader()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(own), sys.stdin)
    output, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    theirs, to_them = await asyncio.open_connection(host, port)
    ways = relay(own, to_them.transport, float(delay_s)), relay(theirs, output, float(delay_s))
    await asyncio.wait(map(asyncio.create_task, ways), return_when=asyncio.FIRST_COMPLETED)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
