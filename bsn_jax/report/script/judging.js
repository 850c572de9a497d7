// What is right and wrong, by the same rules as `bsn evaluate`.
import { firstWhere } from "./dom.js";
import { isClass, isPoint, report, resultsFrom } from "./content.js";
import { state } from "./state.js";

export const LEAST_IOU = 0.5;
const POINT_REACH = report.tolerance + 1e-6;

export const isJudged = (video) => video.isAnnotated || video.work.isChecked;
export const f1Of = (counts) => (counts.results + counts.annotations ? (200 * counts.right) / (counts.results + counts.annotations) : 100);

export function tiou(a, b) {
  const shared = Math.max(Math.min(a.end, b.end) - Math.max(a.start, b.start), 0);
  return shared / (a.end - a.start + (b.end - b.start) - shared || 1);
}

// The tIoU or, for points within the tolerance, a number from 1 to 2 that is higher for nearer ones.
export function likeness(a, b) {
  if (!(isPoint(a) && isPoint(b))) return tiou(a, b);
  const distance = Math.abs(a.start - b.start);
  return distance <= POINT_REACH ? 2 - distance / POINT_REACH : 0;
}

// The rows in view, with a verdict on each: its `kind` and `partner`. It is kept until something changes.
export function judged(video) {
  const inputs = [video.work, state.score, state.hidden];
  if (!video.judgement?.inputs.every((input, index) => input === inputs[index])) {
    // Proposals have no class, so no choice of classes hides them.
    const results = resultsFrom(video, state.score).filter((row) => !(report.isLabelled && state.hidden.has(row.label)));
    const annotations = video.work.annotations.filter((row) => !state.hidden.has(row.label));
    const scored = annotations.filter((row) => !report.isLabelled || isClass(row.label));
    video.judgement = { inputs, results, annotations, ...(isJudged(video) ? verdictsOn(results, scored, unlabelledIn(video)) : {}) };
  }
  return video.judgement;
}

// Rows of start, end and class, in order of time. A blank class stands for all.
export const unlabelledIn = (video) => (video.unlabelled ?? []).filter(([, , label]) => !label || !state.hidden.has(label));

// A result without a class may be of any.
function isMostlyIn(stretches, { start, end, label }) {
  let inside = 0, reached = start;
  for (const [from, to, name] of stretches) {
    if (from > end) break;
    if (to <= reached || (report.isLabelled && name && name !== label)) continue;
    if (start === end) return true;
    inside += Math.min(to, end) - Math.max(from, reached);
    reached = Math.min(to, end);
  }
  return inside > (end - start) / 2 + 1e-9;
}

// In turn, each result takes the free annotation of its label that is most like it.
function verdictsOn(results, annotations, unlabelled) {
  const byStart = annotations.map((row, order) => ({ row, order })).sort((a, b) => a.row.start - b.row.start);
  const verdicts = new Map(), firstOn = new Map(), underRight = new Set(), confusions = [];
  for (const result of results) {
    const near = overlapped(result, byStart);
    const partner = near.find((row) => !verdicts.has(row) && (!report.isLabelled || row.label === result.label));
    if (!partner && isMostlyIn(unlabelled, result)) {
      verdicts.set(result, { kind: "unjudged" });
      continue;
    }
    for (const row of near) {
      if (!firstOn.has(row)) firstOn.set(row, result);
      if (partner) underRight.add(row);
    }
    verdicts.set(result, { kind: partner ? "right" : "false", partner });
    if (partner) verdicts.set(partner, { kind: "found", partner: result });
  }
  const counts = { results: 0, annotations: annotations.length, right: 0, mislabelled: 0, false: 0, unjudged: 0 };
  for (const row of annotations) {
    const first = firstOn.get(row);
    if (verdicts.has(row)) {
      confusions.push({ true: row.label, given: row.label, track: "annotations", row });
      continue;
    }
    const isConfused = first && !underRight.has(row) && first.label !== row.label;
    verdicts.set(row, { kind: "missed", partner: isConfused ? first : null });
    if (isConfused) verdicts.set(first, { kind: "mislabelled", partner: row });
    confusions.push({ true: row.label, given: isConfused ? first.label : null, track: "annotations", row });
  }
  for (const row of results) {
    const { kind } = verdicts.get(row);
    counts[kind]++;
    if (kind !== "unjudged") counts.results++;
    if (kind === "false") confusions.push({ true: null, given: row.label, track: "results", row });
  }
  return { verdicts, counts, confusions };
}

// Best first. Such an overlap needs the annotation to begin within one length of the result, or the tolerance.
function overlapped(result, byStart) {
  const reach = 1.001 * (result.end - result.start || POINT_REACH), near = [];
  let index = firstWhere(byStart.length, (at) => byStart[at].row.start >= result.start - reach);
  for (; byStart[index]?.row.start <= result.start + reach; index++) {
    const overlap = likeness(result, byStart[index].row);
    if (overlap >= LEAST_IOU) near.push({ ...byStart[index], overlap });
  }
  return near.sort((a, b) => b.overlap - a.overlap || a.order - b.order).map(({ row }) => row);
}

// Its partner or, for want of one, whatever is most like it on the other track.
export function counterpartOf({ track, row }) {
  const { verdicts, results, annotations } = judged(state.video);
  const others = { results: annotations, annotations: results }[track] ?? [];
  const nearest = (best, other) => (likeness(row, other) > (best ? likeness(row, best) : 0) ? other : best);
  return verdicts?.get(row)?.partner ?? others.reduce(nearest, null);
}

export function examplesIn(video, confusion) {
  const own = (judged(video).confusions ?? []).filter((c) => c.true === confusion.true && c.given === confusion.given);
  return own.sort((a, b) => a.row.start - b.row.start);
}
