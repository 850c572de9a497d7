// The report's videos and their rows, which are unpacked only as far as they are needed.
import { $, firstWhere } from "./dom.js";

export const report = JSON.parse($("data").textContent);
const byName = new Intl.Collator("en", { numeric: true }).compare;
const allResults = numbersIn(report.results);
const classNames = new Set(report.classes);
const hues = new Map(report.classes.map((name, index) => [name, index]));

let firstCell = 0;
for (const video of report.videos) {
  video.table = allResults.subarray(firstCell, (firstCell += 4 * (video.count ?? 0)));
  video.rows = [];
  const annotations = video.entry.annotations.map(({ segment: [start, end], ...rest }) => ({ start, end, ...rest }));
  // An edit replaces `work` as a whole, so that undoing it is putting the old one back.
  video.work = video.original = { annotations, rejected: [], isChecked: false };
}
export const videos = report.videos.sort((a, b) => byName(a.id, b.id));

export function bytesIn(base64 = "") {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

export function numbersIn(base64) {
  return new Float64Array(bytesIn(base64).buffer);
}

export function rowAt(table, index, width = 4) {
  const at = width * index;
  return { start: table[at], end: table[at + 1], score: table[at + 2], label: report.labels[table[at + 3]], index };
}

// Those from this score on, best first. A row is always the same object.
export function resultsFrom(video, score) {
  const count = firstWhere(video.count ?? 0, (index) => video.table[4 * index + 2] < score);
  while (video.rows.length < count) video.rows.push(rowAt(video.table, video.rows.length));
  return video.rows.slice(0, count);
}

export function tracksOf(video) {
  if (video.trackRows) return video.trackRows;
  const table = numbersIn(video.tracks);
  return (video.trackRows = Array.from({ length: table.length / 4 }, (_, index) => rowAt(table, index)));
}

// A label that a person has typed is a class too.
export const isClass = (label) => classNames.has(label) || !report.labels.includes(label);

export const isPoint = (row) => row.start === row.end;

// Hues that are a golden angle apart stay distinct. All are light enough for dark text.
export function colourOf(label) {
  if (!isClass(label)) return "#cfd6e0";
  if (!hues.has(label)) hues.set(label, hues.size);
  const index = hues.get(label);
  return `hsl(${(210 + 137.5 * index) % 360} 72% ${[79, 72, 86][Math.floor(index / 5) % 3]}%)`;
}
