"use strict";

const ROW_HEIGHT = 28, LANE_HEIGHT = 20, MOST_TICKS = 10;
const CURVES = ["action", "start", "end"];
const $ = (id) => document.getElementById(id);
const report = JSON.parse($("data").textContent);
const player = $("player");
const byName = new Intl.Collator("en", { numeric: true }).compare;
const videos = report.videos.sort((a, b) => byName(a.id, b.id));
let listed = videos, current = null, stopAt = Infinity;
// Segments and objects score on different scales. Each slider starts at a share of its best score.
const sliders = {
  proposals: { input: $("score"), share: 0.2, moved: false },
  tracks: { input: $("trackScore"), share: 0.6, moved: false },
};

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function bytes(base64) {
  return Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
}

function unpack(base64) {
  const numbers = new Float32Array(bytes(base64 ?? "").buffer);
  return Array.from({ length: numbers.length / 4 }, (_, row) => {
    const [start, end, score, label] = numbers.subarray(4 * row, 4 * row + 4);
    return { start, end, score, label: report.labels[label] };
  });
}

function clock(seconds, digits = 1) {
  const rounded = Number(Math.max(seconds, 0).toFixed(digits));
  const rest = (rounded % 60).toFixed(digits).padStart(digits ? 3 + digits : 2, "0");
  return `${Math.floor(rounded / 60)}:${rest}`;
}

const percent = (seconds) => `${(100 * seconds) / current.duration}%`;

function showMetrics() {
  document.title = $("title").textContent = report.title;
  $("notes").textContent = report.notes.join("\n");
  for (const [name, value] of report.figures) {
    const ofClass = name.startsWith("AP/");
    const term = element("dt", {}, ofClass ? name.slice(3) : name);
    const list = ofClass ? $("classes").querySelector("dl") : $("figures");
    list.append(element("div", {}, term, element("dd", {}, value.toFixed(1))));
    $("classes").hidden &&= !ofClass;
  }
  if (report.plots) {
    $("plots").querySelector("img").src = `data:image/svg+xml;base64,${report.plots}`;
    $("plots").hidden = false;
  }
  $("order").hidden = videos.every((video) => video.match === null);
}

function arrangeList() {
  const wanted = $("search").value.toLowerCase();
  const sign = { id: 0, worst: 1, best: -1 }[$("order").value];
  const rank = (video) => (video.match === null ? 2 : sign * video.match);
  listed = videos.filter((video) => video.id.toLowerCase().includes(wanted));
  if (sign) listed.sort((a, b) => rank(a) - rank(b));
  const hint = $("order").hidden ? "" : ", with their mean tIoU";
  $("count").textContent = `${listed.length.toLocaleString("en")} video${listed.length === 1 ? "" : "s"}${hint}`;
  $("rows").style.height = `${ROW_HEIGHT * listed.length}px`;
  $("list").scrollTop = 0;
  if (listed.length) select(listed[0]);
  drawList();
}

// Only the rows in view exist, so that thousands of videos cost nothing.
function drawList() {
  const first = Math.max(Math.floor($("list").scrollTop / ROW_HEIGHT) - 5, 0);
  const hadFocus = $("rows").contains(document.activeElement);
  const rows = listed.slice(first, first + 10 + innerHeight / ROW_HEIGHT).map((video, index) => {
    const match = element("b", {}, video.match?.toFixed(2) ?? "");
    const properties = { title: video.id, ariaCurrent: video === current };
    const row = element("button", properties, element("span", {}, video.id), match);
    row.style.top = `${ROW_HEIGHT * (first + index)}px`;
    row.onclick = () => { select(video); drawList(); };
    return row;
  });
  $("rows").replaceChildren(...rows);
  if (hadFocus) $("rows").querySelector("[aria-current=true]")?.focus({ preventScroll: true });
}

function stepThroughList(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const next = listed[listed.indexOf(current) + step];
  if (!next) return;
  event.preventDefault();
  select(next);
  $("list").scrollTop += step * ROW_HEIGHT;
  drawList();
}

function select(video) {
  if (video === current) return;
  current = video;
  stopAt = Infinity;
  $("name").textContent = video.id;
  $("picked").textContent = "";
  $("trouble").hidden = true;
  $("legend").hidden = !video.curves;
  player.hidden = !video.link;
  if (video.link) player.src = video.link;
  else player.pause();
  for (const [key, { input, share, moved }] of Object.entries(sliders)) {
    const scores = unpack(video[key]).map((row) => row.score), kept = input.value;
    input.parentElement.hidden = video[key] === null;
    input.min = Math.min(0, ...scores);
    input.max = Math.max(1, ...scores);
    input.value = moved ? kept : share * Math.max(0, ...scores);
  }
  drawTimeline();
}

function drawTimeline() {
  const zoom = 2 ** $("zoom").valueAsNumber;
  $("timeline").style.width = `${100 * zoom}%`;
  const parts = [axis(zoom)];
  if (current.curves) parts.push(curves(current.curves));
  for (const [key, title] of [["truth", "Ground truth"], ["proposals", "Found"], ["tracks", "Objects"]]) {
    if (current[key] === null) continue;
    const rows = unpack(current[key]), scored = key in sliders;
    const least = sliders[key]?.input.valueAsNumber;
    if (scored) sliders[key].input.nextElementSibling.value = least.toFixed(2);
    const shown = rows.filter((row) => !scored || row.score >= least);
    const count = scored ? `${shown.length} of ${rows.length}` : rows.length;
    parts.push(element("h3", {}, `${title} (${count})`), lanes(key, shown, scored));
  }
  $("timeline").replaceChildren(...parts, element("div", { id: "cursor", hidden: player.hidden }));
  moveCursor();
}

function axis(zoom) {
  const least = current.duration / (MOST_TICKS * zoom);
  const steps = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800];
  const step = steps.find((seconds) => seconds >= least) ?? 3600 * Math.ceil(least / 3600);
  const node = element("div", { id: "axis" });
  for (let tick = 0; tick * step < current.duration; tick++) {
    const label = element("span", {}, clock(tick * step, step < 1 ? 1 : 0));
    label.style.left = percent(tick * step);
    node.append(label);
  }
  node.onclick = (event) => play((current.duration * event.offsetX) / node.clientWidth, Infinity);
  return node;
}

function curves({ offset, step, levels }) {
  const create = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const values = bytes(levels), svg = create("svg");
  svg.setAttribute("viewBox", "0 -5 1000 265");
  svg.setAttribute("preserveAspectRatio", "none");
  CURVES.forEach((name, column) => {
    const points = Array.from({ length: values.length / 3 }, (_, cell) => [
      (1000 * (offset + (cell + 0.5) * step)) / current.duration,
      255 - values[3 * cell + column],
    ]);
    const line = svg.appendChild(create("polyline"));
    line.setAttribute("class", name);
    line.setAttribute("points", points.join(" "));
  });
  return svg;
}

// Each row goes in the first lane with room, so the best ones are on top.
function lanes(id, rows, scored) {
  const node = element("div", { id, className: "lanes" }), taken = [];
  for (const row of rows) {
    const collides = (other) => other.start < row.end && row.start < other.end;
    let lane = taken.findIndex((others) => !others.some(collides));
    if (lane < 0) lane = taken.push([]) - 1;
    taken[lane].push(row);
    const text = [row.label, scored ? row.score.toFixed(2) : ""].join(" ").trim();
    const title = `${clock(row.start)} to ${clock(row.end)}  ${text}`;
    const bar = node.appendChild(element("button", { title }, text));
    Object.assign(bar.style, {
      left: percent(row.start),
      width: percent(row.end - row.start),
      top: `${LANE_HEIGHT * lane}px`,
      opacity: scored ? 0.5 + (0.5 * row.score) / rows[0].score : 1,
    });
    bar.onclick = () => { $("picked").textContent = title; play(row.start, row.end); };
  }
  node.style.height = `${LANE_HEIGHT * taken.length}px`;
  return node;
}

function play(start, end) {
  if (player.hidden) return;
  player.currentTime = start;
  stopAt = end;
  // It is refused if another video is chosen first. A file that fails has its own message.
  player.play().catch(() => {});
}

function moveCursor() {
  $("cursor").style.left = percent(player.currentTime);
  if (player.currentTime >= stopAt) {
    stopAt = Infinity;
    player.pause();
  }
}

function followPlayer() {
  moveCursor();
  if (!player.paused) requestAnimationFrame(followPlayer);
}

player.onplay = followPlayer;
player.ontimeupdate = moveCursor;
player.onerror = () => {
  player.hidden = $("cursor").hidden = true;
  $("trouble").hidden = false;
  $("trouble").textContent = `Cannot play ${decodeURIComponent(current.link)}. It has to be at ` +
    "that path from this page, in a format that the browser knows, such as H.264 in MP4.";
};
$("search").oninput = $("order").onchange = arrangeList;
$("list").onscroll = window.onresize = drawList;
$("list").onkeydown = stepThroughList;
for (const slider of Object.values(sliders)) {
  slider.input.oninput = () => { slider.moved = true; drawTimeline(); };
}
$("zoom").oninput = drawTimeline;
showMetrics();
arrangeList();
