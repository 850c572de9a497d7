// The keyboard. Fields, buttons and the list keep the keys that mean something to them.
import { $ } from "./dom.js";
import { report } from "./content.js";
import { deleteSelected, editSelected, movedBy } from "./edits.js";
import { counterpartOf } from "./judging.js";
import { seek, togglePlaying } from "./player.js";
import { change, state } from "./state.js";
import { tracks } from "./tracks.js";
import { bringIntoView, zoomBy } from "./view.js";

const NUDGES_PER_VIEW = 200;

export function goTo(track, row) {
  if (!row) return;
  change({ selected: { track, row } });
  bringIntoView(row);
  seek(row.start);
}

// An accepted or a deleted result hands the selection on, so that a video takes one key an event.
function stepInTime(step, from = state.selected) {
  const track = from?.track ?? ["results", "annotations", "tracks"].find((name) => tracks[name].rows.length);
  if (!track) return;
  const rows = tracks[track].rows.toSorted((a, b) => a.start - b.start), place = rows.indexOf(from?.row);
  const nearest = step > 0 ? rows.find((row) => row.start >= state.time) : rows.findLast((row) => row.start < state.time);
  goTo(track, place < 0 ? nearest : rows[place + step]);
}

function decide(action) {
  const { selected } = state;
  action();
  if (selected?.track === "results") stepInTime(1, selected);
}

function switchTrack(track) {
  if (state.selected?.track === track) return;
  const other = state.selected && counterpartOf(state.selected);
  if (tracks[track].lanes.has(other)) goTo(track, other);
  else stepInTime(1, { track });
}

function nudge(direction) {
  if (state.selected) editSelected(movedBy(state.selected.row, (direction * state.view.span) / NUDGES_PER_VIEW));
}

const ACTIONS = {
  a: () => decide(editSelected),
  delete: () => decide(deleteSelected),
  backspace: () => decide(deleteSelected),
  l: () => $("label").select(),
  n: () => $("add").click(),
  p: () => report.pointLabels.length && $("addPoint").click(),
  i: () => editSelected({ start: state.time }),
  o: () => editSelected({ end: state.time }),
  "+": () => zoomBy(2),
  "=": () => zoomBy(2),
  "-": () => zoomBy(1 / 2),
  escape: () => change({ selected: null }),
  arrowleft: (shift) => (shift ? nudge : stepInTime)(-1),
  arrowright: (shift) => (shift ? nudge : stepInTime)(1),
};
const TIMELINE_ACTIONS = {
  arrowup: () => switchTrack("annotations"),
  arrowdown: () => switchTrack("results"),
  " ": togglePlaying,
  enter: () => $("checked").click(),
};

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), { target } = event;
  if (event.altKey || target.matches("input:not([type=checkbox], [type=range]), select")) return;
  let action = ACTIONS[key] ?? (target === $("timeline") && TIMELINE_ACTIONS[key]);
  if (event.ctrlKey || event.metaKey) action = { z: () => $(event.shiftKey ? "redo" : "undo").click(), y: () => $("redo").click() }[key];
  if (!action || (key.startsWith("arrow") && target.matches("[type=range], video"))) return;
  event.preventDefault();
  if (key.startsWith("arrow")) $("timeline").focus({ preventScroll: true });
  action(event.shiftKey);
});
