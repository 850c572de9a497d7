import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bsn_jax.objects.programs import Program
from bsn_jax.threads import map_ahead


@pytest.fixture
def compilations():
    """A list that grows whenever any thread compiles a program, or reads one from the cache."""
    events = []

    def note(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            events.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(note)
    yield events
    jax.monitoring.unregister_event_duration_listener(note)


def test_threads_that_call_a_program_together_compile_it_once(compilations):
    program = Program(lambda x: jnp.sort(jnp.sin(x)).cumsum())
    list(map_ahead(program, [np.ones(9, np.float32)] * 4, threads=4))
    assert len(compilations) == 1


def test_the_tracker_compiles_nothing_for_other_counts_of_boxes_or_sizes_of_frames(compilations):
    pytest.importorskip("av")
    from bsn_jax.objects.tracking.tracker import Tracker, compile_tracker

    compile_tracker()
    compilations.clear()
    for count in (0, 3, 7, 20):
        image = np.zeros((40 + count, 60, 3), np.uint8)
        tracker = Tracker(image, np.tile([5.0, 5, 30, 30], (count, 1)), spring=count)
        assert [tracker.advance(image).shape for _ in range(2)] == [(count, 4)] * 2
    assert not compilations
