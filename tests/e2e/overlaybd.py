"""Writes overlaybd layers, from the format's description."""

import ctypes
import struct

LZ4, ZSTD = 1, 2
SECTOR = 512
LONGEST_SEGMENT = 2**14 - 1

_lz4, _zstd = ctypes.CDLL("liblz4.so.1"), ctypes.CDLL("libzstd.so.1")
_crc = ctypes.CDLL("libext2fs.so.2").ext2fs_crc32c_le
_crc.restype = ctypes.c_uint32


def crc32c(data, seed=0):
    return _crc(seed, data, ctypes.c_size_t(len(data)))


def lsmt(writes, disk_size):
    """`writes` maps byte offsets to bytes, or to a number of zeros. All are whole sectors."""
    data, index = bytearray(), []
    for offset, content in sorted(writes.items()):
        zeros = isinstance(content, int)
        sectors, place = (content if zeros else len(content)) // SECTOR, 8 + len(data) // SECTOR
        for done in range(0, sectors, LONGEST_SEGMENT):
            start, count = offset // SECTOR + done, min(sectors - done, LONGEST_SEGMENT)
            index.append(struct.pack("<QQ", start | count << 50, place + done | zeros << 55))
        data += b"" if zeros else content

    def label(flags, *fields):
        magic = b"LSMT\0\1\2\0" + bytes.fromhex("657e63d29444084ca2d2c8ec4fcfae8a")
        return (magic + struct.pack("<IIQQQ", 390, flags, *fields)).ljust(4096, b"\0")

    trailer = label(0b110, 4096 + len(data), len(index), disk_size)
    return label(0b011, 0, 0, disk_size) + data + b"".join(index) + trailer


def _pack(block, packing):
    out = ctypes.create_string_buffer(2 * len(block) + 128)
    if packing == LZ4:
        size = _lz4.LZ4_compress_default(block, out, len(block), len(out))
    else:
        size = _zstd.ZSTD_compress(out, ctypes.c_size_t(len(out)), block, len(block), 1)
    return out.raw[:size]


def zfile(plain, packing=LZ4, block_size=4096, checksums=True):
    blocks = [
        _pack(plain[at : at + block_size], packing) for at in range(0, len(plain), block_size)
    ]
    if checksums:
        blocks = [block + struct.pack("<I", crc32c(block, 100007)) for block in blocks]
    data, table = b"".join(blocks), struct.pack(f"<{len(blocks)}I", *map(len, blocks))

    def label(flags):
        fields = (96, 0, flags, 512 + len(data), len(blocks), len(plain), crc32c(table))
        options = struct.pack("<4xIB7xI?", block_size, packing, 0, checksums)
        head = b"ZFile\0\1\0tuji.yyf@Alibaba" + struct.pack("<IIQQQQI", *fields)
        return (head + options).ljust(512, b"\0")

    return label(0b011) + data + table + label(0b10110 if checksums else 0b110)
