"""XLA's CUDA compiler, aimed at an H100 that is not there, and the traffic of the programs that it makes."""

import math
import re
from collections.abc import Iterator
from copy import copy
from functools import cache
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from jaxcount.estimation import programs

# From the data sheet of the H100 SXM; and about the least that a kernel takes.
BYTES_A_SECOND, KERNEL_SECONDS = 3.35e12, 2e-6
_SHEET = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "memory_bandwidth": int(BYTES_A_SECOND),
    "device_memory_size": 84_942_979_072,
    "l2_cache_size": 50 << 20,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 1 << 16,
    "registers_per_core_limit": 1 << 16,
    "block_dim_limit_x": (1 << 31) - 1,
    "block_dim_limit_y": (1 << 16) - 1,
    "block_dim_limit_z": (1 << 16) - 1,
}
_NO_KERNEL = ("bitcast", "constant", "get-tuple-element", "parameter", "tuple")
_NAME = r"%([\w.-]+)"


class Traffic(NamedTuple):
    """Every operand counts whole, even where a kernel reads a slice of it. `seconds` is a floor."""

    kernels: int = 0
    bytes: int = 0
    seconds: float = 0.0
    # Loops whose length is data, each counted for one pass.
    open_loops: int = 0


class _Instruction(NamedTuple):
    bytes: int
    opcode: str
    operands: list[str]
    attributes: str


@cache
def card() -> Any:
    fields = " ".join(f"{name}: {value}" for name, value in _SHEET.items())
    target = f'platform_name: "CUDA" device_description_str: "NVIDIA H100" gpu_device_info {{ {fields} }}'
    return topologies.get_topology_desc("h100", "cuda", topology="1x1x1", target_config=target).devices[0]


def compile_for_card(program: programs.Program, data: programs.Resident, arguments: tuple) -> Any:
    sharding, placed = jax.sharding.SingleDeviceSharding(card()), copy(data)
    placed.leaves, arguments = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), (data.leaves, arguments)
    )
    with programs.settings():
        lowered = programs.trace(program, placed, arguments).lower()
        return lowered.compile(programs.compiler_options("gpu", program.effort))


def traffic(compiled: Any, one_pass: bool = False) -> Traffic:
    """Of the whole program, or of `one_pass` through its outermost loop of unknown length."""
    computations, name = _parse(compiled.as_text())
    if one_pass:
        (name,) = (
            _body(one) for one in computations[name].values() if one.opcode == "while" and not _trips(one)
        )

    def parts(name: str) -> Iterator[Traffic]:
        own = computations[name]
        for one in own.values():
            if one.opcode == "while":
                yield Traffic(open_loops=not _trips(one))
                yield from (Traffic(*((_trips(one) or 1) * x for x in part)) for part in parts(_body(one)))
            elif one.opcode in ("call", "conditional"):
                for called in re.findall(_NAME, one.attributes.partition("metadata=")[0]):
                    yield from parts(called)
            elif one.opcode not in _NO_KERNEL:
                moved = one.bytes + sum(own[operand].bytes for operand in one.operands)
                yield Traffic(1, moved, max(moved / BYTES_A_SECOND, KERNEL_SECONDS))

    return Traffic(*map(sum, zip(*parts(name), strict=True)))


def _parse(text: str) -> tuple[dict[str, dict[str, _Instruction]], str]:
    """Each computation's instructions, and the name of the entry."""
    computations: dict[str, dict[str, _Instruction]] = {}
    for line in text.splitlines():
        if heading := re.match(rf"(?:ENTRY )?{_NAME} .*\{{$", line):
            current = computations[heading[1]] = {}
        elif found := re.match(rf" +(?:ROOT )?{_NAME} = (.+?) ([a-z][a-z-]*)\(([^)]*)\)(.*)", line):
            name, shape, opcode, operands, attributes = found.groups()
            current[name] = _Instruction(_size(shape), opcode, re.findall(_NAME, operands), attributes)
    return computations, re.search(rf"^ENTRY {_NAME}", text, re.MULTILINE)[1]


def _size(shape: str) -> int:
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", axes))) for bits, axes in arrays)


def _body(loop: _Instruction) -> str:
    return re.search(f"body={_NAME}", loop.attributes)[1]


def _trips(loop: _Instruction) -> int | None:
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', loop.attributes)
    return int(known[1]) if known else None
