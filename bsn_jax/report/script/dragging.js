// The mouse on the tracks: it selects, moves and stretches events, and draws new ones.
import { isPoint } from "./content.js";
import { addEvent, editSelected, movedBy } from "./edits.js";
import { playSpan, seek } from "./player.js";
import { change, state } from "./state.js";
import { barOf, laneAt, tracks } from "./tracks.js";
import { timeAt } from "./view.js";

const HANDLE_PIXELS = 6, CLICK_PIXELS = 4;

// The row under the pointer, and the part of it: "start", "end" or "whole".
function gripAt(track, { offsetX: x, offsetY: y }) {
  const lane = laneAt(track, y), width = track.canvas.clientWidth;
  const bars = track.rows.filter((row) => track.lanes.get(row) === lane).map((row) => ({ row, ...barOf(track, row, width) }));
  // Points may cover each other, so the nearest one is taken.
  const offCentre = ({ left, right }) => Math.abs(x - (left + right) / 2);
  if (bars.length && isPoint(bars[0].row)) bars.sort((a, b) => offCentre(a) - offCentre(b));
  const within = (slack) => bars.find(({ left, right }) => x >= left - slack && x <= right + slack);
  const { row, left, right } = within(0) ?? within(HANDLE_PIXELS / 2) ?? {};
  if (row && isPoint(row)) return { row, lane, part: "whole" };
  const handle = Math.min(HANDLE_PIXELS, (right - left) / 4);
  return { row, lane, part: x < left + handle ? "start" : x > right - handle ? "end" : "whole" };
}

function draggedSpan({ row, part, from }, to) {
  if (row && part === "whole") return movedBy(row, to - from);
  const { start, end } = row ? { ...row, [part]: row[part] + to - from } : { start: from, end: to };
  return { start: Math.min(start, end), end: Math.max(start, end) };
}

for (const track of Object.values(tracks)) {
  const { canvas, name } = track;
  const canDrag = ({ row }) => (row ? name !== "tracks" : name === "annotations");
  let held = null;
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    document.activeElement.blur(); // A half-typed label belongs to the event that was selected.
    held = { ...gripAt(track, event), from: timeAt(event), x: event.clientX };
    canvas.setPointerCapture(event.pointerId);
    change({ selected: held.row ? { track: name, row: held.row } : null });
  };
  canvas.onpointermove = (event) => {
    if (!held) {
      const grip = gripAt(track, event);
      canvas.style.cursor = !grip.row ? (canDrag(grip) ? "crosshair" : "") : grip.part !== "whole" && canDrag(grip) ? "ew-resize" : "pointer";
      canvas.title = grip.row?.label ?? "";
    } else if (canDrag(held) && (state.draft || Math.abs(event.clientX - held.x) > CLICK_PIXELS)) {
      change({ draft: { ...draggedSpan(held, timeAt(event)), track, lane: held.lane } });
    }
  };
  canvas.onpointerup = () => {
    if (!held) return;
    const { row, from } = held, span = state.draft && { start: state.draft.start, end: state.draft.end };
    held = null;
    if (span) (row ? editSelected : addEvent)(span);
    else if (row) playSpan(row);
    else seek(from);
  };
  canvas.onpointercancel = () => {
    held = null;
    change({ draft: null });
  };
}
