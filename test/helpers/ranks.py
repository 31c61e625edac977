"""What the ranks of test jobs do. Each function holds many cases, since a job is slow to start."""

import os
import pickle
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from helpers import jobs, replicated
from helpers import small_models as models
from helpers.onnx_models import f32

import abele
from abele.runtime.replicas import join
from abele.support.conventions.replicas import Collective, Sharding

BATCH = models.examples(7) | {"labels": np.array([0, -100, -100, 1, 2, -100, 1])}
SHARDED = abele.Options(
    threads=1, weights=replicated.sharded(), optimizer_state=replicated.sharded()
)
LENGTHS = (0, 1, 7, 700_001)


def offset_of(rank, shape):
    """Rank 0 has the plain `A @ B + D`."""
    return f32(np.random.default_rng(rank).uniform(-20, 20, shape) * min(rank, 1))


def three_weights(cases):
    replicas, results = join(), {}
    for case, size, has_own_data in cases:
        model, weights = replicated.three_weights(*size)
        optimizer = abele.SGD(replicated.RATE / replicas.count)
        fetch = ["C", "A.grad", "B.grad", "D.grad"]
        options = replicated.CASES[case]
        with abele.TrainingSession(model, "loss", optimizer, options, fetch=fetch) as session:
            outputs = session.step(
                {"x": offset_of(has_own_data * session.rank, weights["D"].shape)}
            )
            results[case, size, has_own_data] = outputs | {n: session.weight(n) for n in weights}
    return results


def session_of(options=None, weight=models.CLASSIFIER_WEIGHT):
    return abele.TrainingSession(
        models.classifier(weight=weight), "cross-entropy", abele.Adam(0.05), options
    )


def own_part(session, batch=BATCH):
    return {name: np.array_split(x, session.replicas)[session.rank] for name, x in batch.items()}


def losses(session, steps):
    return [float(session.step(own_part(session))["loss"]) for _ in range(steps)]


def error_of(call, *arguments):
    try:
        call(*arguments)
    except abele.Error as error:
        return f"{type(error).__name__}: {error}"


def raw(rank, length):
    return (np.arange(length) % 1000 * (rank + 1)).astype(np.float32)


def exchanges():
    """Whether each collective gives what it should, at lengths on both sides of one chunk."""
    replicas, right = join(), []
    for length in LENGTHS:
        sharding, own = Sharding((length,), replicas.count), raw(replicas.rank, length)
        total = sum(raw(rank, length) for rank in range(replicas.count))
        shard, whole = (np.full(n, np.nan, np.float32) for n in (sharding.length, length))
        replicas.exchange(Collective.REDUCE_SCATTER, own, shard)
        replicas.exchange(Collective.ALL_GATHER, shard, whole)
        # As ranks with different plans would.
        for piece in np.array_split(own, 1 + replicas.rank):
            replicas.exchange(Collective.ALL_REDUCE, piece, piece)
        wanted = sharding.shard_of(total, replicas.rank), total, total
        right += map(np.array_equal, (shard, whole, own), wanted)
    return right


def mistakes():
    rank, errors = join().rank, {}
    weight = models.CLASSIFIER_WEIGHT.copy()
    weight[-1, -1] += rank
    errors["model"] = error_of(session_of, None, weight)
    errors["options"] = error_of(session_of, abele.Options(fuse=rank == 0))
    errors["file"] = error_of(
        abele.TrainingSession, "missing.onnx" if rank else models.classifier(), "mse"
    )
    with session_of() as session:
        part = own_part(session)
        errors["label"] = error_of(session.step, part | {"labels": part["labels"] + 9 * rank})
        errors["shape"] = error_of(session.step, part | {"x": part["x"][:, rank:]})
        errors["calls"] = error_of(session.evaluate if rank else session.step, part)
        return errors, losses(session, 2)


UNEVEN = [np.arange(length)[None] % 4 for length in (3, 600)]
"""Each replica's tokens. Alone, they would be on different rungs."""


def step_on_tokens(ids):
    """The loss of a step, and the IR that it was imported as."""
    graph = "g (int64[n, seq] ids) => (float[n, seq, 3] y) { y = Gather(w, ids) }"
    model = models.parse(graph, w=models.CLASSIFIER_WEIGHT)
    with abele.TrainingSession(model, "cross-entropy", abele.SGD()) as session:
        batch = {"ids": ids[session.rank], "labels": ids[session.rank] % 3}
        return float(session.step(batch)["loss"]), session.ir(after="import-onnx")


def two_replicas():
    cases = [
        (case, size, False) for case in list(replicated.CASES)[:4] for size in replicated.SIZES
    ]
    cases += [(case, replicated.SIZES[0], True) for case in replicated.CASES]
    results = {"three weights": three_weights(cases), "exchanges": exchanges()}
    results["mistakes"], results["uneven"] = mistakes(), step_on_tokens(UNEVEN)
    with session_of() as session:
        results["whole"] = losses(session, 2), session.evaluate(own_part(session))
        if session.rank == 0:
            session.export("alone.safetensors")
        session.save_checkpoint("whole")
        results["is written"] = Path("whole/checkpoint.safetensors").exists()
    with session_of(SHARDED) as session:
        results["sharded"] = losses(session, 2), session.evaluate(own_part(session))
        session.save_checkpoint("sharded")
        session.export("tuned.onnx")
    with session_of(replace(SHARDED, optimizer_state=replicated.sharded(remote=True))) as session:
        session.load_checkpoint("one")
        results["resumed"] = losses(session, 2)
    return results


def three_replicas():
    cases = [(case, replicated.SIZES[0], True) for case in ("whole", "remote shards on IO tiles")]
    results = {"three weights": three_weights(cases), "exchanges": exchanges()}
    with session_of(SHARDED) as session:
        session.load_checkpoint("../two/sharded")
        results["resumed"] = losses(session, 2)
    return results


def crash():
    """Rank 1 raises while rank 0 is busy with something else."""
    if join().rank == 1:
        raise RuntimeError("a fault in the user's script")
    time.sleep(2 * jobs.PATIENCE)


def leave():
    with session_of() as session:
        return None if session.rank else error_of(losses, session, 1)


if __name__ == "__main__":
    os.chdir(sys.argv[2])
    result = globals()[sys.argv[1]]()
    Path(f"{join().rank}.pickle").write_bytes(pickle.dumps(result))
