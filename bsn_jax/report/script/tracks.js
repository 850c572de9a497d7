// The bars of the annotations, the results and the objects. They are drawn, so thousands stay smooth.
import { $, counted, firstWhere, freshContext, INK, scoreText } from "./dom.js";
import { colourOf, isPoint, report, tracksOf } from "./content.js";
import { counterpartOf, judged, unlabelledIn } from "./judging.js";
import { state, watch } from "./state.js";
import { xOf } from "./view.js";

const LANE_HEIGHT = 22, BAR_HEIGHT = 20, NARROWEST_BAR = 3, POINT_RADIUS = 9;
const GOOD = { mark: "✓", colour: "#17803f" }, BAD = { mark: "✗", colour: "#d21f1f" };
const LOOKS = { right: GOOD, found: GOOD, false: BAD, missed: BAD, mislabelled: { mark: "≠", colour: "#c26a00" } };

export const tracks = Object.fromEntries(["annotations", "results", "tracks"].map((name) => {
  const [title, scroller] = $(name).children;
  return [name, { name, title, scroller, canvas: scroller.querySelector("canvas"), rows: [], lanes: new Map() }];
}));

// Each row goes in the first lane with room, so the best ones are on top. Points have their lanes under the segments.
function lanesOf(rows) {
  const taken = [], lanes = new Map(), nextStarts = new Map();
  for (const ofPoints of [false, true]) {
    const firstLane = taken.length;
    for (const row of rows.filter((own) => isPoint(own) === ofPoints)) {
      // Segments may overlap a little, as rounded times do. Points that could match each other lie apart.
      const margin = ofPoints ? -Math.max(report.tolerance, 1e-3) / 2 : (row.end - row.start) / 50;
      const start = row.start + margin, end = row.end - margin;
      for (let lane = firstLane; !lanes.has(row); lane++) {
        const spans = (taken[lane] ??= []), next = firstWhere(spans.length, (at) => spans[at].end > start);
        if (spans[next]?.start < end) continue;
        spans.splice(next, 0, { start, end, row });
        lanes.set(row, lane);
      }
    }
  }
  for (const spans of taken) spans.forEach(({ row }, at) => nextStarts.set(row, spans[at + 1]?.row.start ?? Infinity));
  return { lanes, nextStarts, laneCount: taken.length };
}

function arrange(track, rows, total, title, remark = "") {
  Object.assign(track, { rows }, lanesOf(rows));
  // The annotations have a free lane, to draw new ones in.
  const height = LANE_HEIGHT * Math.max(track.laneCount + (track.name === "annotations"), 1);
  track.canvas.parentElement.style.height = `${height}px`;
  track.canvas.style.height = `${track.scroller.clientHeight}px`;
  const rest = rows.length < total ? `, and ${(total - rows.length).toLocaleString("en")} below the score or of hidden classes` : "";
  const more = track.laneCount * LANE_HEIGHT > track.scroller.clientHeight ? `. Scroll down here for all ${track.laneCount} lanes` : "";
  track.title.textContent = track.title.title = title + rest + remark + more;
}

function arrangeTracks() {
  const { video } = state, { results, annotations, counts } = judged(video);
  const objects = tracksOf(video).filter((row) => row.score >= state.trackScore && !state.hidden.has(row.label));
  $("results").hidden = video.count === undefined && Boolean(video.tracks);
  $("tracks").hidden = !video.tracks;
  const found = counts ? `: ✓ ${counts.right} found, ✗ ${counts.annotations - counts.right} missed` : "";
  const right = counts ? `: ✓ ${counts.right} right, ≠ ${counts.mislabelled} wrongly labelled, ✗ ${counts.false} false` : "";
  const unjudged = counts?.unjudged ? `, ${counts.unjudged} not judged` : "";
  const classes = new Set(unlabelledIn(video).map(([, , label]) => label).filter(Boolean));
  const shaded = unlabelledIn(video).length ? `. Shaded stretches are unlabelled${classes.size ? `; lighter ones only for ${[...classes].join(", ")}` : ""}` : "";
  arrange(tracks.annotations, annotations, video.work.annotations.length, counted(annotations.length, "annotation") + found, shaded);
  arrange(tracks.results, results, video.count ?? 0, video.unjudged ? `Not judged. ${video.unjudged}` : counted(results.length, "result") + right + unjudged);
  arrange(tracks.tracks, objects, tracksOf(video).length, counted(objects.length, "object"));
}

export function barOf(track, row, width, lane = track.lanes.get(row)) {
  const left = xOf(row.start, width), top = LANE_HEIGHT * lane + 1 - track.scroller.scrollTop;
  if (isPoint(row)) return { left: left - POINT_RADIUS, right: left + POINT_RADIUS, top };
  return { left, right: Math.max(xOf(row.end, width), left + NARROWEST_BAR), top };
}

export const laneAt = (track, y) => Math.floor((y + track.scroller.scrollTop) / LANE_HEIGHT);

// The stretches of one shade are filled as one shape, so that overlaps are no darker.
function shadeUnlabelled(context, width, height) {
  for (const isOfAll of [false, true]) {
    context.beginPath();
    for (const [start, end, label] of unlabelledIn(state.video)) {
      const left = Math.max(xOf(start, width), 0), right = Math.min(xOf(end, width), width);
      if (!label === isOfAll && right > left) context.rect(left, 0, right - left, height);
    }
    context.fillStyle = isOfAll ? "#b4bbc6" : "#dde1e7";
    context.fill();
  }
}

function drawText(context, parts, left, top, room) {
  if (room < 14) return;
  context.save();
  context.beginPath();
  context.rect(left, top, room - 2, BAR_HEIGHT);
  context.clip();
  context.fillText(parts.filter(Boolean).join(" "), left + 3, top + 9);
  context.restore();
}

function drawDiamond(context, { left, right, top }, outline) {
  const x = (left + right) / 2, y = top + BAR_HEIGHT / 2;
  context.beginPath();
  for (const corner of [[left, y], [x, top], [right, y], [x, top + BAR_HEIGHT]]) context.lineTo(...corner);
  context.closePath();
  context.fill();
  Object.assign(context, { strokeStyle: outline, lineWidth: 2 }).stroke();
}

function drawTrack(track, partner) {
  const { context, width, height } = freshContext(track.canvas), { verdicts } = judged(state.video);
  if (track.name !== "tracks") shadeUnlabelled(context, width, height);
  const rejected = new Set(track.name === "results" ? state.video.work.rejected : []);
  for (const row of track.rows) {
    const bar = barOf(track, row, width), { top } = bar;
    if (bar.right < 0 || bar.left > width || top < -BAR_HEIGHT || top > height) continue;
    const left = Math.max(bar.left, 0), room = Math.min(bar.right, width) - left, look = LOOKS[verdicts?.get(row)?.kind];
    const filled = room > 2 * NARROWEST_BAR ? room - 1 : room;
    context.fillStyle = rejected.has(row.index) ? "#e4e7eb" : colourOf(row.label);
    const words = [row.label, "score" in row && scoreText(row.score)], edge = look?.colour ?? "#6b7685";
    if (isPoint(row)) drawDiamond(context, bar, edge);
    else {
      context.fillRect(left, top, filled, BAR_HEIGHT);
      context.fillStyle = edge;
      context.fillRect(left, top + BAR_HEIGHT - 3, filled, 3);
    }
    context.fillStyle = INK;
    if (rejected.has(row.index)) context.fillRect(left, top + 8, filled, 1);
    if (isPoint(row)) {
      const mark = look?.mark ?? "", free = Math.min(xOf(track.nextStarts.get(row), width) - POINT_RADIUS, width) - bar.right;
      context.fillText(mark, bar.left + POINT_RADIUS - context.measureText(mark).width / 2, top + 11);
      drawText(context, words, bar.right, top + 1, free);
    } else drawText(context, [look?.mark, ...words], left, top, room);
  }
  const outline = ({ left, right, top }, dashes) => {
    const from = Math.max(left, -5);
    context.setLineDash(dashes);
    context.strokeRect(from, top, Math.min(right, width + 5) - from, BAR_HEIGHT);
  };
  Object.assign(context, { strokeStyle: INK, lineWidth: 2 });
  if (track.lanes.has(partner)) outline(barOf(track, partner, width), [4, 3]);
  if (state.draft?.track === track) outline(barOf(track, state.draft, width, state.draft.lane), []);
  else if (track.lanes.has(state.selected?.row)) outline(barOf(track, state.selected.row, width), []);
}

function drawTracks() {
  const partner = state.selected && counterpartOf(state.selected);
  for (const track of Object.values(tracks)) drawTrack(track, partner);
}

function showSelectedLane() {
  const track = tracks[state.selected?.track], lane = track?.lanes.get(state.selected.row);
  if (lane === undefined) return;
  const { scroller } = track, top = LANE_HEIGHT * lane;
  scroller.scrollTop = Math.max(Math.min(scroller.scrollTop, top), top + LANE_HEIGHT - scroller.clientHeight);
}

for (const track of Object.values(tracks)) track.scroller.onscroll = drawTracks;
watch("video", () => Object.values(tracks).forEach((track) => (track.scroller.scrollTop = 0)));
watch("video score trackScore hidden edits", arrangeTracks);
watch("selected", showSelectedLane);
watch("view score trackScore hidden edits selected draft", drawTracks);
