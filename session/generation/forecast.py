"""What generating will take in memory and time."""

from dataclasses import dataclass, replace

from ..forecast import Forecast, forecast_of
from .programs import uses_disk
from .sizing import Sizing


@dataclass(frozen=True)
class GenerationForecast:
    """What `abele plan` reports of a decoder, beside the forecast of its programs."""

    tokens_per_second: float
    prompt_tokens_per_second: float
    context: int
    longest_context: int
    cache_bytes: int


def forecast_generation(
    sizing: Sizing, context: int, batch_size: int | None
) -> tuple[Forecast, GenerationForecast]:
    """The forecast for `batch_size` texts of `context` tokens. A step makes a token for each."""
    model = sizing.model
    shape = sizing.shape_for([context] * (batch_size or 1), batch_size)
    rows = min(batch_size or 1, shape.capacity // context)
    general, step = sizing.requests(shape)
    with sizing.explaining():
        chunk = model.compile(general, simulate=True)
        if rows > 1 or uses_disk(chunk.executable):
            step = replace(general, sizes={"tokens": rows, "wanted": rows})
        token = model.compile(step, simulate=True)
    assert chunk.timeline is not None
    assert token.timeline is not None
    programs = {step.key: token.executable, general.key: chunk.executable}
    return (
        forecast_of(model, general, token, [*programs.values()], [general]),
        GenerationForecast(
            rows / token.timeline.seconds,
            shape.chunk / chunk.timeline.seconds,
            context,
            sizing.longest_context,
            shape.capacity * sizing.decoder.bytes_per_place,
        ),
    )
