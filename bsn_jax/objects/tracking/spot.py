"""SPOT (Zhang and van der Maaten, CVPR 2013): tracks boxes together, held by springs.

Boxes are in fractions of the frame. Each box is searched for on a grid of cells that scales with
it, around the place to which the optical flow carries it.

`start` and `step` chain a few small programs and wait for none of them. A step describes the boxes
and searches the tree twice, and `start` describes them too, so one large program for each would
compile the same code three times.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int, Shaped

from bsn_jax.objects.geometry import around, centres, sizes
from bsn_jax.objects.programs import Program, boxes_per_batch, map_valid_rows
from bsn_jax.objects.tracking import foreground
from bsn_jax.objects.tracking.foreground import Constants, Foreground, Scalar
from bsn_jax.objects.tracking.hog import BOX_CELLS, CELLS, CHANNELS, SIDE, Pyramid, window_features
from bsn_jax.objects.tracking.motion import Flow
from bsn_jax.objects.tracking.springs import Tree, best_places, spanning_tree

REACH = 6
"""How many cells the search may shift a box in each direction."""
_PEAK_WIDTH, _RIDGE = 1.0, 0.1
_AGGRESSIVENESS = 0.2
_CONSTANTS = Constants()
_SHIFTS = np.arange(-REACH, REACH + 1, dtype=np.float32)
_FREQUENCIES = np.fft.fftfreq(CELLS).astype("f")[:, None], np.fft.rfftfreq(CELLS).astype("f")[None]
_MULTIPLICITY = np.where((_FREQUENCIES[1] == 0) | (_FREQUENCIES[1] == 0.5), 1, 2).astype(np.float32)
"""How often each column of a real spectrum occurs in the whole spectrum."""
_TURNS = [np.exp(2j * np.pi * _SHIFTS[:, None, None] * axis[None]) for axis in _FREQUENCIES]
"""The factors by which each shift down, and each shift across, multiplies a spectrum."""
_TIE_BREAK = -1e-6 * (_SHIFTS[:, None] ** 2 + _SHIFTS[None] ** 2)
"""Added to the scores of the shifts, so that the flow's guess wins where a window is blank."""
_SHARED_AREA = np.outer(*[1 - abs(_SHIFTS) / BOX_CELLS] * 2)
_SHIFT_LOSS = 1 - _SHARED_AREA / (2 - _SHARED_AREA)
"""1 − IoU of a box and its shifted copy."""

Spectra = Complex[Array | np.ndarray, "n channels cells half"]


class Layout(NamedTuple):
    """The boxes and the springs between them. Padding comes after the valid boxes."""

    boxes: Float[Array, "n 4"]
    valid: Bool[Array, "n"]
    tree: Tree
    offsets: Float[Array, "n 2"]
    """From its parent's centre to each box's centre, when the spring is at rest."""


class Templates(NamedTuple):
    """What each box looks like, as a linear filter on its window's whitened spectra."""

    weights: Spectra
    whitening: Float[Array | np.ndarray, "n 1 cells half"]


class State(NamedTuple):
    layout: Layout
    templates: Templates
    foregrounds: Foreground


class Windows(NamedTuple):
    """What a frame shows around each box."""

    features: Spectra
    scores: Float[Array, "n side side"]
    """The product of the template and the features, at every shift within reach."""
    colours: Int[Array, "n points"]


def start(frame: Pyramid, boxes: Float[np.ndarray, "n 4"], valid: Bool[np.ndarray, "n"]) -> State:
    """Makes the state that tracks these boxes from this frame on."""
    spectrum = CELLS, CELLS // 2 + 1
    blank = Templates(
        np.zeros((len(boxes), CHANNELS, *spectrum), np.complex64),
        np.ones((len(boxes), 1, *spectrum), np.float32),
    )
    boxes = _in_sight(boxes.astype(np.float32))
    windows = _describe(boxes_per_batch(len(boxes)), frame, boxes, valid, blank)
    return _first_state(boxes, valid, windows)


def step(
    state: State, frame: Pyramid, flow: Flow, spring: Scalar, constants: Constants = _CONSTANTS
) -> State:
    """Finds the boxes in the next frame, to which `flow` leads, and learns from what is there."""
    batch, templates = boxes_per_batch(len(state.layout.boxes)), state.templates
    layout, masks, clarity = _carry(batch, state.layout, state.foregrounds, flow, constants)
    windows = _describe(batch, frame, layout.boxes, layout.valid, templates)
    places = _search(layout, windows.scores, _TIE_BREAK, spring)
    boxes = _move(layout.boxes, windows.scores, places, clarity, constants)
    windows = _describe(batch, frame, boxes, layout.valid, templates)
    masks = masks._replace(colours=windows.colours)
    return learn(State(layout._replace(boxes=boxes), templates, masks), windows, spring)


def learn(state: State, windows: Windows, spring: Scalar) -> State:
    """Takes the passive-aggressive step of a structured SVM, with the state's boxes as the truth.

    The step goes against the rival: the places with the highest score plus loss, Σ 1 − IoU.
    """
    layout, templates, masks = state
    rival = _search(layout, windows.scores, _SHIFT_LOSS, spring)
    offsets, weights = _update(layout, templates.weights, windows, rival, spring)
    return State(layout._replace(offsets=offsets), templates._replace(weights=weights), masks)


def _windows_around(
    batch: int,
    frame: Pyramid,
    boxes: Float[Array | np.ndarray, "n 4"],
    valid: Bool[Array | np.ndarray, "n"],
    templates: Templates,
) -> Windows:
    """Describes the window around each box, and scores it with the box's template."""
    fade = np.hanning(CELLS + 2)[1:-1].astype(np.float32)

    def window(box: Float[Array, "4"], template: Templates) -> Windows:
        cells = window_features(frame, box)
        cells -= cells.mean(axis=(1, 2), keepdims=True)
        features = template.whitening * jnp.fft.rfft2(cells * np.outer(fade, fade)[None])
        products = jnp.fft.irfft2((template.weights.conj() * features).sum(axis=0), norm="forward")
        scores = jnp.roll(products, REACH, axis=(0, 1))[: len(_SHIFTS), : len(_SHIFTS)]
        return Windows(features, scores, foreground.colour_bins(frame, box))

    return map_valid_rows(window, batch, valid, boxes, templates)


def _initial_state(boxes: Float[Any, "n 4"], valid: Bool[Any, "n"], windows: Windows) -> State:
    """Starts each template as the ridge regression from all shifts of its window to a peak."""
    power = _power(windows.features).sum(axis=1, keepdims=True)
    peak = np.exp(-2 * (np.pi * _PEAK_WIDTH) ** 2 * (_FREQUENCIES[0] ** 2 + _FREQUENCIES[1] ** 2))
    peak /= (peak * _MULTIPLICITY).sum()
    ridge = _RIDGE * power.mean(axis=(2, 3), keepdims=True) + 1e-3
    whitening = jnp.sqrt(peak[None, None] / (power + ridge))
    tree = spanning_tree(centres(boxes), valid)
    return State(
        Layout(boxes, valid, tree, _offsets(boxes, tree)),
        Templates(whitening * windows.features, whitening),
        jax.vmap(foreground.first_foreground)(windows.colours, boxes),
    )


def _carried_by_flow(
    batch: int, layout: Layout, masks: Foreground, flow: Flow, constants: Constants
) -> tuple[Layout, Foreground, Float[Array, "n"]]:
    """Moves the boxes and the springs' offsets with the flow, as `foreground.carried` says."""

    def carry(mask: Foreground, box: Float[Array, "4"]) -> tuple[Foreground, Array, Array]:
        return foreground.carried(mask, flow, box, constants)

    masks, guesses, clarity = map_valid_rows(carry, batch, layout.valid, masks, layout.boxes)
    guesses = _in_sight(guesses)
    drift = _offsets(guesses, layout.tree) - _offsets(layout.boxes, layout.tree)
    return layout._replace(boxes=guesses, offsets=layout.offsets + drift), masks, clarity


def _best_layout(
    layout: Layout,
    scores: Float[Array, "n side side"],
    bonus: Float[Array | np.ndarray, "side side"],
    spring: Scalar,
) -> Int[Array, "n 2"]:
    """Finds the places on the boxes' grids with the best scores plus bonus, less the springs."""
    cells = sizes(layout.boxes)[..., None] / BOX_CELLS
    places = centres(layout.boxes)[..., None] + cells * _SHIFTS[None, None]
    offsets = places[:, :, None, :] - places[layout.tree.parents][:, :, :, None]
    stretch = offsets - layout.offsets[..., None, None]
    costs = _stiffness(layout, spring)[..., None, None] * stretch**2
    return best_places(layout.tree, (scores + bonus[None]) * layout.valid[:, None, None], costs)


def _moved_to(
    boxes: Float[Array, "n 4"],
    scores: Float[Array, "n side side"],
    places: Int[Array, "n 2"],
    clarity: Float[Array, "n"],
    constants: Constants,
) -> Float[Array, "n 4"]:
    """Moves the boxes towards their places. The clearer its flow, the less a box is corrected."""
    shifts = places - REACH + jax.vmap(_between_cells)(scores, places)
    return _in_sight(_shifted(boxes, shifts * (1 - clarity * (1 - constants.search))[:, None]))


def _against_rival(
    layout: Layout, weights: Spectra, windows: Windows, rival: Int[Array, "n 2"], spring: Scalar
) -> tuple[Float[Array, "n 2"], Spectra]:
    """Returns the springs' offsets and the templates' weights after the step that `learn` takes."""
    scores = (windows.scores + _SHIFT_LOSS[None]) * layout.valid[:, None, None]
    gains = scores[jnp.arange(len(rival)), rival[:, 1], rival[:, 0]] - scores[:, REACH, REACH]
    stiffness = _stiffness(layout, spring)
    true_stretch, rival_stretch = (
        _offsets(boxes, layout.tree) - layout.offsets
        for boxes in (layout.boxes, _shifted(layout.boxes, rival - REACH))
    )
    loss = gains.sum() - (stiffness * (rival_stretch**2 - true_stretch**2)).sum()
    offset_gradient = 2 * stiffness * (rival_stretch - true_stretch)
    down, across = (jnp.asarray(turns)[rival[:, 1 - axis]] for axis, turns in enumerate(_TURNS))
    change = (down * across - 1) * layout.valid[:, None, None]
    weight_gradient = windows.features * change[:, None]
    # Offsets are measured in the size of their boxes, or small boxes would decide the step.
    units = _units(layout) ** 2
    norm = (_power(weight_gradient) * _MULTIPLICITY[None, None]).sum()
    norm += (units * offset_gradient**2).sum()
    rate = jnp.maximum(loss, 0) / (norm + layout.valid.sum() / (2 * _AGGRESSIVENESS))
    return layout.offsets - rate * units * offset_gradient, weights - rate * weight_gradient


_describe = Program(_windows_around, (0,))
_first_state = Program(_initial_state)
_carry = Program(_carried_by_flow, (0,))
_search = Program(_best_layout)
_move = Program(_moved_to)
_update = Program(_against_rival)


def _power(spectra: Spectra) -> Float[Array, "n channels cells half"]:
    return jnp.real(spectra) ** 2 + jnp.imag(spectra) ** 2


def _stiffness(layout: Layout, spring: Scalar) -> Float[Array, "n 2"]:
    has_spring = layout.valid & (layout.tree.parents != jnp.arange(len(layout.valid)))
    return spring * has_spring[:, None] / _units(layout) ** 2


def _units(layout: Layout) -> Float[Array, "n 2"]:
    """Returns the mean size of each box and its parent, in which their spring is measured."""
    return (sizes(layout.boxes) + sizes(layout.boxes)[layout.tree.parents]) / 2


def _offsets(boxes: Float[Array, "n 4"], tree: Tree) -> Float[Array, "n 2"]:
    return centres(boxes) - centres(boxes)[tree.parents]


def _shifted(boxes: Float[Array, "n 4"], cells: Shaped[Array, "n 2"]) -> Float[Array, "n 4"]:
    return boxes + jnp.tile(cells * sizes(boxes) / BOX_CELLS, 2)


def _between_cells(scores: Float[Array, "side side"], place: Int[Array, "2"]) -> Float[Array, "2"]:
    """Finds the top of the parabola through a score and its neighbours, along each axis."""
    patch = jax.lax.dynamic_slice(jnp.pad(scores, 1, "reflect"), place[::-1], (3, 3))
    before, middle, after = jnp.stack([patch[1], patch[:, 1]], axis=1)
    return ((after - before) / jnp.maximum(4 * middle - 2 * (before + after), 1e-4)).clip(-0.5, 0.5)


def _in_sight(boxes: Float[Any, "n 4"]) -> Float[Any, "n 4"]:
    """Keeps each centre in the frame, and each size between a few pixels and a little over it."""
    return around(centres(boxes).clip(0, 1), sizes(boxes).clip(4 / SIDE, 1.25))
