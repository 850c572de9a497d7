// The list of videos. Only its rows in view exist, so that thousands cost nothing.
import { $, counted, element } from "./dom.js";
import { videos } from "./content.js";
import { examplesIn, f1Of, isJudged, judged } from "./judging.js";
import { scoreRange } from "./scores.js";
import { showVideo, state, watch } from "./state.js";
import { isEdited } from "./storage.js";

const ROW_HEIGHT = 28;
export let listed = videos;

const searchable = (text) => text.normalize("NFKC").toLowerCase().trim();

// How many of its results are expected to be on the wrong side of the cut, were scores chances.
function doubtOf(video) {
  const [low, high] = scoreRange;
  let doubt = 0;
  for (let at = 2; at < video.table.length; at += 4) doubt += Math.min(video.table[at] - low, high - video.table[at]);
  return doubt / (high - low);
}

// Among videos with the same F1, the one with more mistakes is worse.
function qualityOf(video) {
  const { counts } = judged(video);
  return f1Of(counts) - 1e-9 * (counts.results + counts.annotations - 2 * counts.right);
}

const RANKS = {
  id: () => 0,
  worst: (video) => (isJudged(video) ? qualityOf(video) : Infinity),
  best: (video) => (isJudged(video) ? -qualityOf(video) : Infinity),
  unsure: (video) => -doubtOf(video),
};

function arrangeList() {
  const wanted = searchable($("search").value), rankOf = RANKS[$("order").value];
  listed = videos
    .filter((video) => searchable(video.id).includes(wanted) && (!state.confusion || examplesIn(video, state.confusion).length))
    .map((video) => ({ video, rank: rankOf(video) }))
    .sort((a, b) => a.rank - b.rank || 0)
    .map(({ video }) => video);
  $("count").textContent = counted(listed.length, "video") + (videos.some(isJudged) ? ", with their F1" : "");
  $("rows").style.height = `${ROW_HEIGHT * listed.length}px`;
  drawList();
}

function drawList() {
  const first = Math.max(Math.floor($("list").scrollTop / ROW_HEIGHT) - 5, 0);
  $("rows").replaceChildren(...listed.slice(first, first + 10 + innerHeight / ROW_HEIGHT).map((video, index) => {
    const mark = video.work.isChecked ? "✓ " : isEdited(video) ? "✎ " : "";
    const figure = element("b", {}, mark, video.unjudged ? "not judged" : isJudged(video) ? f1Of(judged(video).counts).toFixed(0) : "");
    const properties = { title: video.id, role: "option", ariaSelected: video === state.video, id: video === state.video ? "shown" : "" };
    const row = element("div", properties, element("span", {}, video.id), figure);
    row.style.top = `${ROW_HEIGHT * (first + index)}px`;
    row.onclick = () => showVideo(video);
    return row;
  }));
}

function scrollToVideo() {
  const top = ROW_HEIGHT * listed.indexOf(state.video), list = $("list");
  if (top >= 0) list.scrollTop = Math.max(Math.min(list.scrollTop, top), top + ROW_HEIGHT - list.clientHeight);
  drawList();
}

export function stepThroughList(step) {
  const next = listed[listed.indexOf(state.video) + step];
  if (next) showVideo(next);
}

$("list").setAttribute("aria-activedescendant", "shown");
$("list").onscroll = drawList;
$("list").onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  stepThroughList(step);
};
$("search").oninput = $("order").onchange = () => {
  $("list").scrollTop = 0;
  arrangeList();
  if (listed.length) showVideo(listed[0]);
};
// An edit leaves the order alone, so that nobody loses their place.
watch("score hidden confusion", arrangeList);
watch("video", scrollToVideo);
watch("edits", drawList);
