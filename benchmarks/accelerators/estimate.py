"""Compiles the exported programs, and the JAX peer, for devices that are not here. None is run.

    python benchmarks/accelerators/estimate.py DIRECTORY...

The compiler is JAX's XLA, without autotuning. Traffic is the bytes of every kernel's operands and
results, as if there were no cache.
"""

import argparse
import importlib.util
import itertools
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

os.environ |= {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}

import bundle
import jax
import jax_transformer
from jax.experimental import topologies
from stablehlo import Program

_LAUNCHED = ("fusion", "custom-call", "copy", "convolution", "sort")
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?(%\S+) = (.+?) ([a-z-]+)\((.*?)\)(.*)$", re.MULTILINE)


class Cost(NamedTuple):
    kernels: int
    traffic: int
    temporaries: int
    arguments: int


class Target(NamedTuple):
    name: str
    device: Any
    options: dict[str, Any]

    def compile(self, function: jax.stages.Wrapped, *arguments: Any) -> jax.stages.Compiled:
        there = jax.sharding.SingleDeviceSharding(self.device)
        placed = jax.tree.map(
            lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=there), arguments
        )
        return function.lower(*placed).compile(self.options)

    def cost(self, function: jax.stages.Wrapped, *arguments: Any, vector: int = 0) -> Cost:
        """`vector` is the bytes of the gradients that the program takes from the all-reduce."""
        compiled = self.compile(function, *arguments)
        memory = compiled.memory_analysis()
        # Results that are not variables, such as gradients, are alive with the temporaries.
        new = memory.output_size_in_bytes - memory.alias_size_in_bytes
        hlo = compiled.as_text()
        kernels, traffic = count(hlo[hlo.rindex("\nENTRY ") :], vector)
        return Cost(
            kernels, traffic, memory.temp_size_in_bytes + new, memory.argument_size_in_bytes
        )


def count(computation: str, vector: int = 0) -> tuple[int, int]:
    """Kernels and traffic. Each kernel reads only its own slice of the `vector`: it counts once."""
    sizes: dict[str, int] = defaultdict(int)
    kernels, traffic = 0, vector
    for name, shape, op, operands, _ in _INSTRUCTION.findall(computation):
        if op in ("while", "conditional"):
            raise SystemExit(f"The program has a {op}, whose kernels this would not count.")
        if op == "custom-call":
            shape = re.sub(r", [su]8\[\d+\]\S*\)$", ")", shape)  # A library's scratch space.
        sizes[name] = 0 if 0 < vector == size_of(shape) and op == "parameter" else size_of(shape)
        if op in _LAUNCHED:
            kernels += 1
            traffic += sum(sizes[one] for one in (name, *re.findall(r"%[\w.-]+", operands)))
    return kernels, traffic


def size_of(shape: str) -> int:
    return sum(
        int(bits or 8) // 8 * math.prod(int(n) for n in dimensions.split(",") if n)
        for bits, dimensions in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    )


def targets() -> Iterator[Target]:
    described = Path(__file__).with_name("a100.txtpb").read_text()
    gpu = topologies.get_topology_desc("gpu", "cuda", target_config=described, topology="1x1x1")
    yield Target("A100", gpu.devices[0], {"xla_gpu_autotune_level": 0})
    if importlib.util.find_spec("libtpu"):
        yield Target("TPU v5e", topologies.get_topology_desc("v5e:2x2", "tpu").devices[0], {})
    else:
        print("\nlibtpu is not installed, so nothing was compiled for a TPU.")


def costs(target: Target, directory: Path) -> Iterator[tuple[str, Cost]]:
    task = bundle.read_task(directory)

    def ours(name: str) -> Cost:
        with jax.enable_x64():
            program = Program(bundle.read_program(directory, name))
            vector = 4 * program.arguments[0].size if name == "update" else 0
            return target.cost(program.jit(), *program.arguments, vector=vector)

    yield "ours, one device", ours("whole")
    if target.name == "A100":  # A TPU's replicas have one program, with the all-reduce in it.
        before, after = ours("gradients"), ours("update")
        vector = 4 * Program(bundle.read_program(directory, "update")).arguments[0].size
        temporaries = max(before.temporaries, after.temporaries + 2 * vector)
        sums = before.kernels + after.kernels, before.traffic + after.traffic
        yield "ours, each of several", Cost(*sums, temporaries, after.arguments - vector)
    batch = [jax.ShapeDtypeStruct(shape, "int32") for shape in task["batch"]]
    state = jax.eval_shape(lambda: jax_transformer.first_state(task))
    yield "plain JAX, one device", target.cost(jax_transformer.make_step(task), batch, state)


def search_cost(target: Target, directory: Path, sentences: int) -> tuple[int, int, float]:
    """The kernels of one turn of the search's loop, its temporaries, and the seconds to compile."""
    with jax.enable_x64():
        program = Program(bundle.read_program(directory, f"search-{sentences}"))
        start = time.process_time()
        compiled = target.compile(program.jit(), *program.arguments)
        seconds = time.process_time() - start
    hlo = compiled.as_text()
    [names] = re.findall(r" while\(.*condition=(%[\w.-]+), body=(%[\w.-]+)", hlo)
    parts = (hlo.partition(f"\n{name} ")[2].partition("\n}")[0] for name in names)
    kernels = sum(count(part)[0] for part in parts)
    return kernels, compiled.memory_analysis().temp_size_in_bytes, seconds


def print_searches(target: Target, directories: list[Path]) -> None:
    print("| Device | Model | Sentences | Kernels a token | Temporaries, MB | Compiling, s |")
    print("|---|---|--:|--:|--:|--:|")
    for directory, sentences in itertools.product(directories, bundle.SEARCHED_SENTENCES):
        kernels, temporaries, seconds = search_cost(target, directory, sentences)
        start = f"| {target.name} | {directory.name} | {sentences} |"
        print(f"{start} {kernels} | {temporaries / 1e6:,.0f} | {seconds:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    directories = parser.parse_args().directories
    print("The beam search:\n")
    print_searches(next(targets()), directories)
    print("\nThe train step:\n")
    print("| Device | Model | Step | Kernels | Traffic, GB | Temporaries, MB | All memory, MB |")
    print("|---|---|---|--:|--:|--:|--:|")
    for target in targets():
        for directory in directories:
            start = f"| {target.name} | {directory.name} |"
            for name, (kernels, traffic, temporaries, arguments) in costs(target, directory):
                print(
                    f"{start} {name} | {kernels:,} | {traffic / 1e9:.1f} | "
                    f"{temporaries / 1e6:,.0f} | {(temporaries + arguments) / 1e6:,.0f} |",
                    flush=True,
                )
            estimate = bundle.read_task(directory)["memory_estimate"]
            print(f"{start} `--dry_run`'s estimate | | | | {estimate / 1e6:,.0f} |")


if __name__ == "__main__":
    main()
