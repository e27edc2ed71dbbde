"""Where each fuzz target starts, and every input that once found a fault."""

import contextlib
import ssl
import struct

import oci
import overlaybd


def client_hello(name):
    out = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), out, server_hostname=name)
    with contextlib.suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return out.read()


def call(media_type, body):
    head = b"POST /process.Process/Start HTTP/1.1\r\nHost: a\r\nKeepalive-Ping-Interval: 50\r\n"
    return head + b"Content-Type: %s\r\nContent-Length: %d\r\n\r\n%s" % (
        media_type,
        len(body),
        body,
    )


def envelope(text, flags=0):
    return struct.pack(">BI", flags, len(text)) + text


def frame(stream, payload, offset=0, ack=0, flags=0):
    return struct.pack("<QQQII", stream, offset, ack, len(payload), flags) + payload + b"\0"


def message(kind, *fields):
    body = b"".join(
        struct.pack("<BBI", tag, form, len(value)) + value for tag, form, value in fields
    )
    return struct.pack("<IH", 6 + len(body), kind) + body


def layer(data_blocks, *extents):
    header = b"RAMETLYR" + struct.pack("<IIII16x", 1, 0, data_blocks, len(extents))
    return header + b"".join(struct.pack("<III", *extent) for extent in extents)


REQUESTS = [
    b"GET /a?b=%41+c HTTP/1.1\r\nHost: a.test\r\n\r\nHEAD / HTTP/1.1\r\nHost: a.test:80\r\n\r\n",
    b"POST / HTTP/1.1\r\nHost: a.test\r\nExpect: 100-continue\r\nContent-Length: 3\r\n\r\nabc",
    b"PUT http://a.test/ HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n"
    b"3;x=y\r\nabc\r\n0\r\nTrailer: z\r\n\r\n",
    b"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x00",
]
QUESTION = b"\1a\4test\0\0\1\0\1"
LSMT = overlaybd.lsmt({0: b"a" * 1024, 2048: 4096, 8192: b"b" * 512}, 1 << 20)
REPLIES = message(131, (28, 1, bytes(8)), (29, 3, b"out")) + message(129, (3, 2, b"text\0"))

SEEDS = {
    "connect": [
        call(b"application/json", b'{"path": "/a", "depth": 1, "list": [null, 1.5, "\\u00e9"]}'),
        call(b"application/connect+json", envelope(b'{"a": {"b": []}}') + envelope(b"{}", 2)),
    ],
    "dns": [
        struct.pack(">6H", 1, 0x0100, 1, 0, 0, 1) + QUESTION + b"\0\0\x29\x10\0" + bytes(6),
        struct.pack(">6H", 1, 0x8180, 1, 2, 0, 0)
        + QUESTION
        + b"\xc0\x0c\0\5\0\1\0\0\0\1\0\4\1b\xc0\x0e"
        + b"\xc0\x24\0\1\0\1\0\0\0\1\0\4\xc0\0\2\1",
    ],
    "http": [
        *REQUESTS,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 404 Not Found\r\n\r\nto the end",
    ],
    "layer": [layer(0), layer(5, (0, 2, 1), (2, 9, 2**32 - 1), (100, 3, 3))],
    "multipart": [
        b'multipart/form-data; boundary="b"\n'
        b'--b\r\nContent-Disposition: form-data; name="file"; filename="a/%22b\\\\"\r\n\r\none\r\n'
        b"--b\r\nContent-Disposition: form-data; name=x; filename*=utf-8''%41\r\n\r\n\r\n--b--\r\n"
    ],
    "overlaybd": [
        LSMT,
        overlaybd.zfile(LSMT),
        overlaybd.zfile(LSMT, checksums=False),
        oci.tar({"overlaybd.commit": overlaybd.zfile(LSMT, overlaybd.ZSTD, 8192, checksums=False)}),
    ],
    "screen": REQUESTS,
    "sni": [client_hello("a.test"), client_hello("A.very-long-name.example.test") + b"\x17\3\3"],
    "wire": [
        frame(stream, REPLIES, ack=7) + frame(stream, b"", len(REPLIES), 7, flags)
        for stream, flags in [(1, 2), (2, 3), (3, 4), (5, 8)]
    ],
}


def write(target, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (folder / f"seed-{number}").write_bytes(seed)
