// The stretch of time that the timeline shows.
import { $, clamp } from "./dom.js";
import { change, state, watch } from "./state.js";

const NARROWEST_SECONDS = 0.5, FEWEST_COLUMNS = 100;

export const xOf = (seconds, width) => ((seconds - state.view.start) / state.view.span) * width;

export function timeAt(event) {
  const { left, width } = $("timeline").getBoundingClientRect();
  return state.view.start + ((event.clientX - left) / width) * state.view.span;
}

const narrowest = () => Math.min(NARROWEST_SECONDS, FEWEST_COLUMNS * (state.video.spectrogram?.step ?? Infinity));
const mostZoom = () => Math.max(state.video.length / narrowest(), 1);
const isInView = (seconds) => seconds >= state.view.start && seconds <= state.view.start + state.view.span;

function setView(start, span = state.view.span) {
  change({ view: { start: clamp(start, 0, state.video.length - span), span } });
}

// The anchor keeps its place on the screen.
export function zoomBy(factor, anchor = focusOfView()) {
  const { start, span } = state.view, { length } = state.video;
  const wanted = length / clamp((factor * length) / span, 1, mostZoom());
  setView(anchor - ((anchor - start) * wanted) / span, wanted);
}

function focusOfView() {
  const row = state.selected?.row, middle = state.view.start + state.view.span / 2;
  return [row && (row.start + row.end) / 2, state.time].find((seconds) => seconds && isInView(seconds)) ?? middle;
}

export function bringIntoView({ start, end }) {
  const { span } = state.view;
  if (!(isInView(start) && isInView(end))) setView(start - Math.max((span - (end - start)) / 2, span / 10));
}

$("timeline").addEventListener("wheel", (event) => {
  const pixels = event.deltaMode ? 20 : 1;
  if (event.ctrlKey || event.metaKey) zoomBy(2 ** clamp((-event.deltaY * pixels) / 200, -1, 1), timeAt(event));
  else if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
    setView(state.view.start + ((event.deltaX || event.deltaY) * pixels * state.view.span) / $("timeline").clientWidth);
  } else return;
  event.preventDefault();
}, { passive: false });
$("zoom").oninput = () => zoomBy((2 ** $("zoom").valueAsNumber * state.view.span) / state.video.length);
$("scroll").oninput = () => setView($("scroll").valueAsNumber * (state.video.length - state.view.span));
addEventListener("resize", () => change({ view: state.view }));

watch("view", () => {
  const { start, span } = state.view, spare = state.video.length - span;
  $("zoom").max = Math.log2(mostZoom());
  $("zoom").value = Math.log2(state.video.length / span);
  $("scroll").disabled = spare <= 0;
  $("scroll").value = spare > 0 ? start / spare : 0;
});
watch("time", () => {
  if (!isInView(state.time) && !state.draft) setView(state.time - state.view.span / 10);
});
