#!/usr/bin/env python3
"""Runs the firmware in QEMU, with its console on ours, and plays the modem on its second UART.

The modem opens TCP connections to loopback addresses and carries their bytes. It never looks at
them. src/modem.rs describes the packets.
"""

import argparse
import asyncio
import contextlib
import ipaddress
import signal
import socket
import sys

OPEN, DATA, CLOSE = b"ODC"
MAX_PAYLOAD = 255
NAME_SERVER = "name-server:9876"


class Modem:
    def __init__(self, uart: asyncio.StreamWriter, name_server: str) -> None:
        self.uart = uart
        self.name_server = name_server
        self.connections: dict[int, tuple[asyncio.StreamWriter, asyncio.Task[None]]] = {}

    async def serve(self, uart: asyncio.StreamReader) -> None:
        while True:
            kind, number, length = await uart.readexactly(3)
            payload = await uart.readexactly(length)
            if kind == OPEN:
                await self.open(number, payload.decode())
            elif number in self.connections:
                server, carrier = self.connections[number]
                if kind == DATA:
                    server.write(payload)
                else:
                    carrier.cancel()
                    server.close()
                    del self.connections[number]

    async def open(self, number: int, address: str) -> None:
        host, _, port = (self.name_server if address == NAME_SERVER else address).rpartition(":")
        try:
            if not ipaddress.ip_address(host).is_loopback:
                raise ValueError("not a loopback address")
            reader, writer = await asyncio.open_connection(host, int(port))
        except (OSError, ValueError) as error:
            print(f"bridge: {host}:{port}: {error}", file=sys.stderr)
            self.uart.write(bytes([CLOSE, number, 0]))
        else:
            self.connections[number] = writer, asyncio.create_task(self.carry(number, reader))

    async def carry(self, number: int, server: asyncio.StreamReader) -> None:
        with contextlib.suppress(OSError):
            while payload := await server.read(MAX_PAYLOAD):
                self.uart.write(bytes([DATA, number, len(payload)]) + payload)
                await self.uart.drain()
        self.uart.write(bytes([CLOSE, number, 0]))


async def run(firmware: str, name_server: str) -> int:
    ours, theirs = socket.socketpair()
    with theirs:
        qemu = await asyncio.create_subprocess_exec(
            *("qemu-system-arm", "-machine", "mps2-an386", "-kernel", firmware, "-no-reboot"),
            *("-nodefaults", "-display", "none", "-serial", "stdio"),
            # The UART holds one byte. A multiplexer adds a buffer, which makes the line several
            # times faster. No byte equals its escape character, 256.
            *("-chardev", f"socket,id=modem,fd={theirs.fileno()},mux=on", "-echr", "256"),
            *("-serial", "chardev:modem"),
            pass_fds=[theirs.fileno()],
        )
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, qemu.terminate)
    reader, writer = await asyncio.open_connection(sock=ours)
    try:
        await Modem(writer, name_server).serve(reader)
    except (asyncio.IncompleteReadError, ConnectionError):
        await qemu.wait()
    finally:
        if qemu.returncode is None:
            qemu.kill()
    return await qemu.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("firmware", help="the ELF file")
    parser.add_argument("name_server", help="as in 127.0.0.1:9876")
    arguments = parser.parse_args()
    sys.exit(asyncio.run(run(arguments.firmware, arguments.name_server)))
