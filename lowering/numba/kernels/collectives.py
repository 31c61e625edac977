"""The step that hands a collective to the thread which talks to the other replicas."""

from ..source import Address, KernelOperand, KernelWriter, Launch
from .transfers import send_request


def start_collective(
    channel: Address, number: int, source: KernelOperand, result: KernelOperand
) -> Launch:
    """The step that starts the collective at index `number` of the executable's `collectives`."""
    k = KernelWriter("collective")
    k.declare(channel=channel, number=number, source=source.address, result=result.address)
    send_request(k, "number, source, result, 0, 0")
    return k.launch()
