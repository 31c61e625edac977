"""The step that hands a collective to the thread which talks to the other replicas."""

from ..source import Address, KernelWriter, Launch, Operand
from .transfers import send_request


def start_collective(channel: Address, number: int, source: Operand, result: Operand) -> Launch:
    """`number` counts through the executable's `collectives`."""
    k = KernelWriter("collective")
    k.argument("channel", channel)
    k.argument("number", number)
    k.argument("source", source.address)
    k.argument("result", result.address)
    send_request(k, "number, source, result, 0, 0")
    return k.launch()
