"""What the host, the hub and the kernels say to each other: `KIND LENGTH\\n`, then the bytes."""


def pack(kind: str, data: bytes = b"") -> bytes:
    return b"%s %d\n%s" % (kind.encode(), len(data), data)


def take(buffer: bytearray) -> tuple[str, bytes] | None:
    """Removes the first frame, if all of it has come. A malformed one is a ValueError."""
    start = buffer.find(b"\n", 0, 64) + 1
    if not start and len(buffer) < 64:
        return None
    kind, length = buffer[:start].split()
    if not length.isdigit():
        raise ValueError("a frame has no length")
    end = start + int(length)
    if len(buffer) < end:
        return None
    data = bytes(memoryview(buffer)[start:end])
    del buffer[:end]
    return kind.decode(), data
