"""Prints every fact about the files under a folder. It runs in a guest and on the host."""

import os
import stat
import sys
import zlib


def checksum(path):
    value = 0
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value


def describe(path):
    status = os.lstat(path)
    mode = status.st_mode
    facts = [path, oct(mode), status.st_uid, status.st_gid, status.st_nlink, status.st_rdev]
    names = sorted(os.listxattr(path, follow_symlinks=False))
    facts += [(name, os.getxattr(path, name, follow_symlinks=False)) for name in names]
    if stat.S_ISREG(mode):
        facts += [status.st_size, checksum(path)]
    if stat.S_ISLNK(mode):
        facts.append(os.readlink(path))
    if not path.endswith(b"implied"):  # no tar gives such a folder a time
        facts.append(status.st_mtime_ns)
    print(*facts)
    if stat.S_ISDIR(mode):
        for name in sorted(os.listdir(path)):
            describe(path + b"/" + name)


os.chdir(sys.argv[1])
describe(b".")
