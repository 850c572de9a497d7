"""Seeded inputs, and conversions between padded arrays and plain rows."""

import contextlib
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from bsn_jax import Config, Proposals
from bsn_jax.data.features.reading import Reader
from bsn_jax.data.timing import Timeline
from bsn_jax.temporal.train.examples import Example
from bsn_jax.training.loop import initial_state, train_steps

PLAIN = Config().updated({"rescale_to": 0, "downsample": 1, "grid.change_lags": 4})
"""The default recipe, on steps that are single snippets."""


def rows_of(proposals):
    """(start, end, score) of the valid proposals."""
    segments, scores, valid = jax.device_get(proposals)[:3]
    return np.column_stack([segments, scores])[valid]


def padded(values, size, fill=np.nan):
    values = np.asarray(values, np.float32)
    widths = [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1)
    return jnp.asarray(np.pad(values, widths, constant_values=fill))


def as_proposals(rows, size):
    rows_padded = padded(np.reshape(rows, (-1, 3)), size)
    return Proposals(rows_padded[:, :2], rows_padded[:, 2], jnp.arange(size) < len(rows))


def random_segments(rng, count, length, whole=False):
    starts = rng.uniform(0, length * 0.8, count)
    ends = np.minimum(starts + rng.uniform(1, length * 0.4, count), length)
    segments = np.column_stack([starts, ends])
    return np.floor(segments) if whole else segments


def random_curves(rng, longest):
    """Curves of every awkward sort: of 1 to 3 snippets, flat, with plateaus and ties, and plain."""
    for length in [1, 2, 3, 3, 3, longest, *rng.integers(4, longest, 12)]:
        yield rng.random((length, 3)).astype(np.float32)
        yield (rng.integers(0, 5, (length, 3)) / 4).astype(np.float32)
    for level in (0, 0.25, 1):
        yield np.full((9, 3), level, np.float32)


def perturbed(params, seed=0):
    """Weights with noise, so that biases and zero-initialised layers matter."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda p: p + rng.normal(0, 0.1, p.shape).astype(np.float32), params)


def random_examples(lengths, channels=4):
    """Videos of noise. The first has the most instances, and the last has none."""
    rng, examples = np.random.default_rng(0), []
    for index, length in enumerate(lengths):
        count = 2 * (len(lengths) - 1 - index)
        values = rng.normal(size=(length, channels)).astype(np.float32)
        instances = random_segments(rng, count, 100) * length / 100
        timeline = Timeline(0.5, length / 2)
        examples.append(Example(str(index), values, timeline, instances, ("a", "b") * (count // 2)))
    return examples


def one_step(task, params, devices=None):
    """The loss, and the weights after plain SGD at a rate of 1."""
    optimizer = optax.sgd(1.0)
    state = initial_state(params, optimizer)
    [progress] = train_steps(task, state, optimizer, [0, 1], 0, devices=devices)
    return progress.loss, ravel_pytree(jax.device_get(progress.state.params))[0]


def assert_same_step_on_1_and_4_devices(task, params):
    """With plain SGD at a rate of 1, a step's change of the weights is its gradient."""
    start = ravel_pytree(jax.device_get(params))[0]
    (one, after_one), (four, after_four) = (
        one_step(task, params, jax.devices("cpu")[:n]) for n in (1, 4)
    )
    assert one != 0 and abs(four - one) < 1e-5 * abs(one), (one, four)
    assert np.abs(start - after_one).max() > 1e-3
    np.testing.assert_allclose(start - after_four, start - after_one, rtol=1e-4, atol=1e-5)


def read_all(source, timings):
    sequences, _ = (reader := Reader(source, timings)).scan()
    reader.bad.report()
    return list(sequences.values())


def assert_same_when_sharded(function, values, lengths):
    """Its results and their gradient, on `jax.make_mesh`, both with and without `shard_map`."""
    mesh, mapped = jax.make_mesh((4,), ("batch",), devices=jax.devices("cpu")), jax.vmap(function)

    def with_gradient(run):
        total = jax.grad(lambda values, lengths: run(values, lengths).scores.sum())
        return jax.jit(lambda *inputs: (run(*inputs), total(*inputs)))

    expected, spec = jax.device_get(with_gradient(mapped)(values, lengths)), jax.P("batch")
    sharded = jax.device_put((values, lengths), jax.NamedSharding(mesh, spec))
    with jax.set_mesh(mesh):
        for run in (mapped, jax.shard_map(mapped, in_specs=spec, out_specs=spec)):
            found = with_gradient(run)(*sharded)
            assert len(found[0].scores.sharding.device_set) == 4
            close = functools.partial(np.testing.assert_allclose, atol=1e-3)
            jax.tree.map(close, jax.device_get(found), expected)


def arrays_of(folder):
    """The features, annotations and subsets of a folder, by id, without any of our readers."""
    database = json.loads((folder / "annotations.json").read_text())["database"]
    features = {name: np.load(folder / "features" / f"{name}.npy") for name in database}
    annotations = {
        name: [(*row["segment"], row["label"]) for row in video["annotations"]]
        for name, video in database.items()
    }
    return features, annotations, {name: video["subset"] for name, video in database.items()}


@contextlib.contextmanager
def compiler_work():
    """Lists each lowering and each compilation, whether or not the cache has its result."""
    events = []

    def listen(event, *_, **__):
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
