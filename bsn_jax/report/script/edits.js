// Corrections to the annotations, with undo. The results themselves stay as the model gave them.
import { clamp } from "./dom.js";
import { isClass, isPoint, report, resultsFrom } from "./content.js";
import { isJudged, judged, LEAST_IOU, likeness } from "./judging.js";
import { change, showVideo, state } from "./state.js";
import { keep } from "./storage.js";

const SHORTEST_EVENT = 0.001, NEW_EVENTS_PER_VIEW = 20;
export const undoable = [], redoable = [];
// By whether the event was a point.
const lastLabels = new Map();

const inMilliseconds = (seconds) => Math.round(1000 * seconds) / 1000;
// An annotation remembers the result that it came from.
const fromResult = ({ start, end, label, index }) => ({ start: inMilliseconds(start), end: inMilliseconds(end), label, origin: index });

const commit = (changes, row = null) => replaceWork({ ...state.video.work, ...changes }, row);

export function replaceWork(work, row = null) {
  const { video, selected } = state;
  undoable.push({ video, work: video.work, selected });
  redoable.length = 0;
  putInPlace({ video, work, selected: row && { track: "annotations", row } });
}

function putInPlace({ video, work, selected }) {
  video.work = work;
  keep(video);
  showVideo(video);
  change({ edits: state.edits + 1, selected, draft: null });
}

export function stepBack(from, to) {
  if (!from.length) return;
  const step = from.pop();
  to.push({ ...step, work: step.video.work, selected: step.video === state.video ? state.selected : null });
  putInPlace(step);
}

// A result becomes an annotation, in place of its partner or of an earlier copy of it.
export function editSelected(changes = {}) {
  const { track, row } = state.selected ?? {}, { annotations, rejected } = state.video.work;
  if (!row || track === "tracks") return;
  let old = row, edited = { ...row, ...changes };
  if (track === "results") {
    old = annotations.find((own) => own.origin === row.index) ?? judged(state.video).verdicts?.get(row)?.partner;
    const label = report.isLabelled ? row.label : (old?.label ?? lastLabels.get(isPoint(row)) ?? row.label);
    edited = { ...old, ...fromResult(row), label, ...changes };
  } else if (!Object.keys(changes).length) return;
  const isMoved = "start" in changes || "end" in changes;
  if (isMoved && isPoint(row)) edited.start = edited.end = changes.start ?? changes.end;
  if (isMoved) edited = { ...edited, ...inVideo(edited, isPoint(row)) };
  if ("label" in changes) edited = inKindOfLabel(edited);
  lastLabels.set(isPoint(edited), edited.label);
  commit({
    annotations: old ? annotations.map((own) => (own === old ? edited : own)) : [...annotations, edited],
    rejected: rejected.filter((index) => index !== edited.origin),
  }, edited);
}

export const segmentFrom = (start) => ({ start, end: start + state.view.span / NEW_EVENTS_PER_VIEW });

// A point class takes a segment's middle, and a class of segments gives a point a length. A new class takes either.
function inKindOfLabel(row) {
  if (report.pointLabels.includes(row.label)) return { ...row, ...inVideo(row, true) };
  return isPoint(row) && report.segmentLabels.includes(row.label) ? { ...row, ...inVideo(segmentFrom(row.start), false) } : row;
}

function inVideo({ start, end }, asPoint) {
  if (asPoint) {
    const time = inMilliseconds(clamp((start + end) / 2, 0, state.video.length));
    return { start: time, end: time };
  }
  const first = inMilliseconds(clamp(Math.min(start, end), 0, state.video.length - SHORTEST_EVENT));
  return { start: first, end: inMilliseconds(clamp(Math.max(start, end), first + SHORTEST_EVENT, state.video.length)) };
}

export function movedBy({ start, end }, seconds) {
  const shift = clamp(seconds, -start, state.video.length - end);
  return { start: start + shift, end: end + shift };
}

// Where only point classes are in view, a segment becomes the point at its start.
export function addEvent(span) {
  const labelFor = (ofPoints) => {
    const fitting = ofPoints ? report.pointLabels : report.segmentLabels;
    const labels = [lastLabels.get(ofPoints), ...fitting.filter(isClass), ...fitting.filter((own) => !own)];
    return labels.find((own) => own !== undefined && !state.hidden.has(own));
  };
  const asPoint = isPoint(span) || (labelFor(false) === undefined && labelFor(true) !== undefined);
  const row = { ...inVideo(asPoint ? { start: span.start, end: span.start } : span, asPoint), label: labelFor(asPoint) ?? "" };
  commit({ annotations: [...state.video.work.annotations, row] }, row);
}

export function deleteSelected() {
  const { track, row } = state.selected ?? {}, { annotations, rejected } = state.video.work;
  if (!row || track === "tracks") return;
  const origin = track === "results" ? row.index : row.origin;
  commit({
    annotations: annotations.filter((own) => own !== row && (origin === undefined || own.origin !== origin)),
    rejected: origin === undefined ? rejected : [...rejected, origin],
  });
}

// Those of a new video that nobody has accepted, deleted or drawn anew. Hidden classes count too.
export function undecidedResults(video) {
  if (isJudged(video)) return [];
  const { annotations, rejected } = video.work;
  const decided = new Set([...rejected, ...annotations.map((row) => row.origin)]);
  const drawn = annotations.filter((row) => row.origin === undefined);
  const isRedrawn = (row) => drawn.some((own) => likeness(own, row) >= LEAST_IOU && (own.label === row.label || !isClass(row.label)));
  return resultsFrom(video, state.score).filter((row) => !decided.has(row.index) && !isRedrawn(row));
}

export function markChecked() {
  const { video } = state;
  if (video.work.isChecked) return;
  commit({ annotations: [...video.work.annotations, ...undecidedResults(video).map(fromResult)], isChecked: true });
}
