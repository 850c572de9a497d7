// The player, and the objects' boxes on its picture. Without a file, the page still has a time.
import { $, firstWhere, freshContext, INK, scoreText } from "./dom.js";
import { colourOf, isPoint, numbersIn, rowAt } from "./content.js";
import { change, state, watch } from "./state.js";

const BOX_CELLS = 8, LEAD_IN_SECONDS = 1, LEAD_OUT_SECONDS = 0.5;
const player = $("player");
let stopAt = Infinity, restAt = null, lastPlayed = "pictures";

export function seek(seconds) {
  stopAt = Infinity;
  change({ time: seconds });
  if (player.hidden) return;
  player.currentTime = seconds;
  if (player.readyState && !(player.seekable.length && player.seekable.end(0))) {
    showTrouble("The player cannot jump in this video, since its server sends only whole files. Open the report from the disk.");
  }
}

// A point is played with what leads up to it, and then the player shows its frame.
export function playSpan(span) {
  restAt = isPoint(span) && !player.hidden ? span.start : null;
  seek(restAt === null ? span.start : Math.max(restAt - LEAD_IN_SECONDS, 0));
  stopAt = restAt === null ? span.end : Math.min(restAt + LEAD_OUT_SECONDS, player.duration || Infinity);
  // It is refused if another video is chosen first. A file that fails has its own message.
  if (!player.hidden) player.play().catch(() => {});
}

export function togglePlaying() {
  if (player.paused) playSpan({ start: player.ended ? 0 : state.time, end: Infinity });
  else player.pause();
}

function showTrouble(text) {
  $("trouble").textContent = text ?? "";
  $("trouble").hidden = !text;
}

function cannotPlay(reason) {
  player.hidden = true;
  showTrouble(`Cannot play ${decodeURIComponent(state.video.link)}. ${reason}`);
}

function readTime() {
  if (player.hidden || !player.readyState) return;
  if (player.currentTime >= stopAt) {
    stopAt = Infinity;
    player.pause();
    if (restAt !== null) seek(restAt);
  }
  if (player.currentTime !== state.time) change({ time: player.currentTime });
}

function followPlayer() {
  readTime();
  if (!player.paused) requestAnimationFrame(followPlayer);
}

function drawBoxes() {
  const { video, time } = state;
  $("boxes").hidden = !video.boxes || player.hidden || !player.videoWidth;
  if ($("boxes").hidden) return;
  const { context, width, height } = freshContext($("boxes")), table = (video.boxTable ??= numbersIn(video.boxes));
  // The picture is centred in the player, with bars beside it.
  const scale = Math.min(width / player.videoWidth, height / player.videoHeight);
  const [across, down] = [scale * player.videoWidth, scale * player.videoHeight];
  context.translate((width - across) / 2, (height - down) / 2);
  context.lineWidth = 2;
  const now = time + 1e-4; // The player rounds its time.
  let index = firstWhere(table.length / BOX_CELLS, (at) => table[BOX_CELLS * at + 1] > now);
  for (; table[BOX_CELLS * index] <= now; index++) {
    const { label, score } = rowAt(table, index, BOX_CELLS);
    if (score < state.trackScore || state.hidden.has(label)) continue;
    const [x0, y0, x1, y1] = table.subarray(BOX_CELLS * index + 4).slice(0, 4).map((share, at) => share * (at % 2 ? down : across));
    const text = `${label} ${scoreText(score)}`.trim();
    context.strokeStyle = context.fillStyle = colourOf(label);
    context.strokeRect(x0, y0, x1 - x0, y1 - y0);
    context.fillRect(x0, y0, context.measureText(text).width + 6, 15);
    context.fillStyle = INK;
    context.fillText(text, x0 + 3, y0 + 8);
  }
}

player.onplay = followPlayer;
player.ontimeupdate = readTime;
player.onloadedmetadata = () => (player.videoWidth || state.video.plays === "sound" ? drawBoxes() : cannotPlay("This browser does not know its pictures' format."));
player.onerror = () => {
  const isDamaged = player.error.code === MediaError.MEDIA_ERR_DECODE;
  cannotPlay(isDamaged ? "It is damaged here." : "It has to be at that path from this page, and undamaged. `bsn report --bundle` keeps the two together.");
};
watch("video", () => {
  const { link, trouble, plays } = state.video;
  stopAt = Infinity;
  $("screen").hidden = !(link || trouble);
  player.hidden = !link;
  $("stage").classList.toggle("heard", plays === "sound");
  if (plays && plays !== lastPlayed) player.muted = (lastPlayed = plays) === "pictures";
  showTrouble(trouble);
  if (link) player.src = link;
  else player.pause();
});
watch("time view trackScore hidden", drawBoxes);
