"""Emitted kernels with their step table, ready to be read or compiled."""

import pickle
from dataclasses import dataclass

from ...runtime.cache import Cache, digest
from ...runtime.executable import (
    Driver,
    Entry,
    Executable,
    NativeFunction,
    RemoteTensors,
    Stream,
    Variable,
)
from ...runtime.replicas import Network
from . import driver
from .jobs import KernelJob
from .source import Kernel
from .table import StepTable
from .target import Target


@dataclass(frozen=True)
class EmittedProgram:
    """A module's kernels as source, its step table, and what the runtime must know of it."""

    table: StepTable
    main: Entry
    inputs: tuple[Stream, ...]
    outputs: tuple[Stream, ...]
    variables: tuple[Variable, ...]
    remote: RemoteTensors
    network: Network
    target: Target

    def __str__(self) -> str:
        """Python source for the kernels, and then the step table as a comment."""
        sources = [kernel.source for kernel in self.table.kernels]
        start, scratch = self.main.start, self.main.frame_bytes
        heading = f"Step table: a run starts at {start}, with {scratch} bytes of scratch."
        listing = [f"# {line}".rstrip() for line in (heading, *self.table.listing())]
        return "\n\n".join([*sources, "\n".join(listing) + "\n"])

    def compile(self, cache: Cache, jobs: list[bytes] | None = None) -> Executable:
        """The executable. With `jobs`, a kernel missing from the cache is left to a new job."""
        table, target = self.table, self.target
        parts = (driver.LEAD, driver.FOLLOW, driver.DRAIN)
        return Executable(
            inputs=self.inputs,
            outputs=self.outputs,
            variables=self.variables,
            main=self.main,
            steps=tuple(table.steps),
            table=table.to_bytes(),
            register_count=len(table.register_names),
            most_arguments=table.most_arguments,
            kernels=tuple(
                native(k, target, cache, register, jobs) for k, register in table.kernels.items()
            ),
            driver=Driver(*(native(part, target, cache, 0, jobs) for part in parts)),
            remote=self.remote,
            network=self.network,
            pause_register=table.pause_register,
            symbol_registers=tuple((x.name, n) for x, n in table.sizes.symbols.items()),
        )


def native(
    kernel: Kernel, target: Target, cache: Cache, register: int = 0, jobs: list[bytes] | None = None
) -> NativeFunction:
    """A kernel's object code, from the cache if it is there."""
    key = digest(kernel.source, repr(target), folder="lowering/numba/intrinsics")
    symbol = f"abele_{kernel.kind}_{key[:24]}"
    if (object_code := cache.get(key)) is None:
        job = KernelJob(key, symbol, kernel, target)
        if jobs is not None:
            jobs.append(pickle.dumps(job))
        object_code = job.run(cache) if jobs is None else b""
    return NativeFunction(symbol, object_code, register)
