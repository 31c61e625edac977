"""The tasks for which a model can be imported."""

from typing import NamedTuple


class Task(NamedTuple):
    """A task's class in transformers, and the graph's first output."""

    auto_class: str
    output: str
    output_axes: tuple[str, ...]
    """The names of the output's open sizes, which are its first."""

    has_labels: bool = False


BATCH, SEQUENCE, PAST = "batch_size", "sequence_length", "past_sequence_length"
TOTAL = f"{PAST} + {SEQUENCE}"

PASTS = "past_key_values"
"""The start of the name of each input that holds a layer's past keys or values."""

GENERATION, IMAGES = "text-generation", "image-classification"

TASKS = {
    GENERATION: Task("AutoModelForCausalLM", "logits", (BATCH, SEQUENCE)),
    "text-classification": Task("AutoModelForSequenceClassification", "logits", (BATCH,), True),
    "feature-extraction": Task("AutoModel", "last_hidden_state", (BATCH, SEQUENCE)),
    IMAGES: Task("AutoModelForImageClassification", "logits", (BATCH,), True),
}
