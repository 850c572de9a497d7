// The bars of the annotations, the results and the objects. They are drawn, so thousands stay smooth.
import { $, counted, firstWhere, freshContext, INK, scoreText } from "./dom.js";
import { colourOf, tracksOf } from "./content.js";
import { counterpartOf, judged, unlabelledIn } from "./judging.js";
import { state, watch } from "./state.js";
import { xOf } from "./view.js";

const LANE_HEIGHT = 22, BAR_HEIGHT = 20, NARROWEST_BAR = 3;
const GOOD = { mark: "✓", colour: "#17803f" }, BAD = { mark: "✗", colour: "#d21f1f" };
const LOOKS = { right: GOOD, found: GOOD, false: BAD, missed: BAD, mislabelled: { mark: "≠", colour: "#c26a00" } };

export const tracks = Object.fromEntries(["annotations", "results", "tracks"].map((name) => {
  const [title, scroller] = $(name).children;
  return [name, { name, title, scroller, canvas: scroller.querySelector("canvas"), rows: [], lanes: new Map() }];
}));

// Each row goes in the first lane with room, so the best ones are on top.
function lanesOf(rows) {
  const taken = [], lanes = new Map();
  for (const row of rows) {
    // Neighbours may overlap a little, as rounded times do.
    const margin = (row.end - row.start) / 50, start = row.start + margin, end = row.end - margin;
    for (let lane = 0; !lanes.has(row); lane++) {
      const spans = (taken[lane] ??= []), next = firstWhere(spans.length, (at) => spans[at].end > start);
      if (spans[next]?.start < end) continue;
      spans.splice(next, 0, { start, end });
      lanes.set(row, lane);
    }
  }
  return { lanes, laneCount: taken.length };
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
  const left = xOf(row.start, width);
  return { left, right: Math.max(xOf(row.end, width), left + NARROWEST_BAR), top: LANE_HEIGHT * lane + 1 - track.scroller.scrollTop };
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
    context.fillRect(left, top, filled, BAR_HEIGHT);
    context.fillStyle = look?.colour ?? "#6b7685";
    context.fillRect(left, top + BAR_HEIGHT - 3, filled, 3);
    context.fillStyle = INK;
    if (rejected.has(row.index)) context.fillRect(left, top + 8, filled, 1);
    if (room < 14) continue;
    context.save();
    context.beginPath();
    context.rect(left, top, room - 2, BAR_HEIGHT);
    context.clip();
    context.fillText([look?.mark, row.label, "score" in row && scoreText(row.score)].filter(Boolean).join(" "), left + 3, top + 9);
    context.restore();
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
