"""Reads the ELF files of a build without sanitizers, which `make` or `make lint` has left."""

import re
import subprocess

import pytest

from under_test import CHECKOUT


@pytest.fixture(scope="module")
def program():
    built = [path for name in ("release", "lint") for path in CHECKOUT.glob(f"build/{name}/ramet")]
    if not built:
        pytest.skip("hardening was NOT checked: run `make` or `make lint` first")
    return max(built, key=lambda path: path.stat().st_mtime)


def read_elf(path, *options):
    return subprocess.check_output(["readelf", "--wide", *options, path], errors="replace")


def test_the_program_is_position_independent_with_full_relro(program):
    headers = read_elf(program, "--segments", "--dynamic")
    assert "GNU_RELRO" in headers
    assert re.search(r"FLAGS_1.* NOW PIE", headers)
    assert "TEXTREL" not in headers


@pytest.mark.parametrize("name", ["ramet", "agent/ramet-agent"])
def test_nothing_is_both_writable_and_executable(program, name):
    segments = read_elf(program.parent / name, "--segments")
    assert re.search(r"GNU_STACK.* RW ", segments)
    assert " RWE " not in segments


def test_stacks_and_buffers_are_checked(program):
    imported = read_elf(program, "--dyn-syms")
    assert "__stack_chk_fail" in imported and "__snprintf_chk" in imported
    # No header records these two, but the compiler notes its options for each file.
    noted = re.findall(r"GNU C17 .*-std=gnu17.*", read_elf(program, "--string-dump=.debug_str"))
    assert noted
    for options in noted:
        assert "-fstack-clash-protection" in options and "-fcf-protection=full" in options
