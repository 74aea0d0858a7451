"""Reads a cgroup v2 device program back from the kernel and runs it. Nothing is loaded or attached."""

import ctypes
import operator
import os
import re
import struct
from collections.abc import Callable, Sequence

from gpuledger.common import linux
from gpuledger.devices.records import DeviceKey
from gpuledger.jobs.grants.device_files import DeviceFile, DeviceFiles, all_files, by_driver, reachable, without_drivers

Program = Sequence[tuple[int, int, int, int]]
"""Instructions, as opcode, registers, offset and immediate."""

_GET_FD_BY_ID, _GET_INFO_BY_FD, _PROG_QUERY = 13, 15, 16
_ATTACHED_AS_DEVICE_FILTER = 6
_READ_WRITE_A_CHARACTER_DEVICE = 6 << 16 | 2
_NO_CARDS_MINOR = (1 << 20) - 1
_LOAD_WORD, _EXIT = 0x61, 0x95
_ALU32, _JUMP64, _JUMP32, _ALU64 = 4, 5, 6, 7
_ARITHMETIC: dict[int, Callable[[int, int], int]] = {
    0x40: operator.or_,
    0x50: operator.and_,
    0x70: operator.rshift,
    0xA0: operator.xor,
    0xB0: lambda _, value: value,
}
_CONDITIONS: dict[int, Callable[[int, int], bool]] = {0x00: lambda *_: True, 0x10: operator.eq, 0x50: operator.ne}


def granted(directory: str, table: DeviceFiles, denies_all_others: bool = False) -> frozenset[DeviceKey] | None:
    """None where the cgroup gives no answer. Raises PermissionError."""
    if linux.cgroup_version(directory) != 2:
        return None
    try:
        return evaluate([_instructions(program_id) for program_id in _attached(directory)], table, denies_all_others)
    except PermissionError:
        raise
    except OSError:  # the job has ended, or a new step has just replaced its program
        return None


def listed(devices_list: str, table: DeviceFiles) -> frozenset[DeviceKey] | None:
    """From cgroup v1's devices.list, which says something only if it is a list of what is allowed."""
    rules = set(re.findall(r"^([ac]) (\S+) r", devices_list, re.M))
    if not rules or rules & {("a", "*:*"), ("c", "*:*")}:
        return None
    devices = reachable(
        table, {f for f in all_files(table) if rules & {("c", f"{f.major}:{m}") for m in (f.minor, "*")}}
    )
    return without_drivers(devices, table, {major for major in by_driver(table) if ("c", f"{major}:*") in rules})


def evaluate(
    programs: Sequence[Program], table: DeviceFiles, denies_all_others: bool = False
) -> frozenset[DeviceKey] | None:
    """A grant is what the rules allow by name or, with `denies_all_others`, every card that they do not deny."""
    try:
        strangers = {
            major: [_verdict(program, DeviceFile("", major, _NO_CARDS_MINOR)) for program in programs]
            for major in by_driver(table)
        }
        verdicts = {file: [_verdict(program, file) for program in programs] for file in all_files(table)}
    except (LookupError, ValueError):  # withheld or unknown instructions mean "unknown", never "all"
        return None
    if all(verdict is None for of_file in verdicts.values() for verdict in of_file):
        return None
    # Denying some of one maker's cards says nothing of another's.
    ruled = {file.major for file, of_file in verdicts.items() if denies_all_others and False in of_file}
    allowed = {f for f, of_file in verdicts.items() if False not in of_file and (f.major in ruled or True in of_file)}
    all_open = {major for major, own in strangers.items() if True in own and False not in own}
    devices = without_drivers(reachable(table, allowed), table, all_open)
    # Rules that name only cards do not say which of a card's MIG instances is meant.
    is_vague = any(len(table[device][0]) > 1 and table[device][0][0] in allowed for device in table)
    return None if denies_all_others and is_vague else devices


def _verdict(program: Program, file: DeviceFile) -> bool | None:
    """None where the file is let through only by the last exit, which accepts whatever no rule names."""
    context = {0: _READ_WRITE_A_CHARACTER_DEVICE, 4: file.major, 8: file.minor}
    registers = [0] * 12  # the twelfth appears in programs blinded by bpf_jit_harden
    position = 0
    while True:
        opcode, operands, offset, immediate = program[position]
        position += 1
        target, source, kind, operation = operands & 15, operands >> 4, opcode & 7, opcode & 0xF0
        mask = (1 << (32 if kind in (_ALU32, _JUMP32) else 64)) - 1
        value = (registers[source] if opcode & 8 else immediate) & mask
        if opcode == _EXIT:
            allowed = bool(registers[0] & 1)
            return None if allowed and position == len(program) else allowed
        if opcode == _LOAD_WORD and source == 1:
            registers[target] = context[offset]
        elif kind in (_ALU32, _ALU64):
            registers[target] = _ARITHMETIC[operation](registers[target] & mask, value)
        elif kind in (_JUMP32, _JUMP64) and offset >= 0:
            position += offset if _CONDITIONS[operation](registers[target] & mask, value) else 0
        else:
            raise ValueError(f"unknown instruction {opcode:#x}")


def _attached(directory: str) -> list[int]:
    ids = (ctypes.c_uint32 * 64)()
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        query = struct.pack("IIIIQI", descriptor, _ATTACHED_AS_DEVICE_FILTER, 0, 0, ctypes.addressof(ids), len(ids))
        _, answer = linux.bpf(_PROG_QUERY, query)
    finally:
        os.close(descriptor)
    return ids[: struct.unpack_from("IIIIQI", answer)[-1]]


def _instructions(program_id: int) -> Program:
    descriptor, _ = linux.bpf(_GET_FD_BY_ID, struct.pack("I", program_id))
    code, info = ctypes.create_string_buffer(1 << 16), ctypes.create_string_buffer(80)
    struct.pack_into("=IQQ", info, 20, len(code), 0, ctypes.addressof(code))
    try:
        linux.bpf(_GET_INFO_BY_FD, struct.pack("IIQ", descriptor, len(info), ctypes.addressof(info)))
    finally:
        os.close(descriptor)
    size, _, pointer = struct.unpack_from("=IQQ", info, 20)
    # Under kptr_restrict the call succeeds and clears the pointer.
    return list(struct.iter_unpack("<BBhi", code.raw[:size])) if pointer and size <= len(code) else []
