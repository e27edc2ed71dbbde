"""gVisor cannot tell what a process waits for, so one that only the host can wake says so."""

import ctypes

PR_SET_NAME = 15

_prctl = ctypes.CDLL(None).prctl


def declare(is_resting: bool) -> None:
    _prctl(PR_SET_NAME, b"ramet-resting" if is_resting else b"python3", 0, 0, 0)
