"""The kernels that depend on the CPU alone, and so can be compiled before a program is known."""

from ...dialects.graph import PANEL_WIDTH
from ...runtime.cache import Cache
from ...support.dtypes import FLOAT32
from . import driver
from .inner_steps import InnerStep
from .kernels.products import few_rows, gemm_parts
from .program import native
from .target import Target


def common_jobs(target: Target, cache: Cache) -> tuple[bytes, ...]:
    """A job for each kernel that the cache lacks, of those that most steps of training have.

    They are the driver and the parts of products in f32, with either factor transposed.
    """
    step, jobs = InnerStep.plain(FLOAT32), list[bytes]()
    kernels = [driver.LEAD, driver.FOLLOW, driver.DRAIN, few_rows.plain_dot_products(target)]
    kernels += (gemm_parts.pack(FLOAT32, *strides) for strides in ((1, 2), (2, 1)))
    for lhs_step in (1, PANEL_WIDTH):
        kernels += (gemm_parts.multiply(step, lhs_step, target, x) for x in (False, True))
    for kernel in kernels:
        native(kernel, target, cache, jobs=jobs)
    return tuple(jobs)
