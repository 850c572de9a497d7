// The spectrogram of a recording's sound. Its pictures are decoded when they first come into view.
import { $, element, freshContext } from "./dom.js";
import { seek } from "./player.js";
import { state, watch } from "./state.js";
import { timeAt, xOf } from "./view.js";

const soundCanvas = $("sound").querySelector("canvas");
const hertz = (value) => (value < 1000 ? `${Math.round(value)} Hz` : `${Number((value / 1000).toFixed(1))} kHz`);
let tileImages = [];

function drawSpectrogram() {
  const { spectrogram } = state.video;
  $("sound").hidden = !spectrogram;
  if (!spectrogram) return;
  const { step, top, tiles, tileColumns } = spectrogram, { start, span } = state.view;
  const { context, width, height } = freshContext(soundCanvas), tileSeconds = step * tileColumns;
  $("sound").querySelector("h3").textContent = `Sound, from 0 at the bottom to ${hertz(top)}`;
  context.imageSmoothingQuality = "high";
  for (let index = Math.floor(start / tileSeconds); index < tiles.length && index * tileSeconds < start + span; index++) {
    const image = (tileImages[index] ??= element("img", { onload: redrawSoon, src: `data:image/jpeg;base64,${tiles[index]}` }));
    const [left, right] = [0, image.naturalWidth * step].map((seconds) => xOf(index * tileSeconds + seconds, width));
    if (image.complete) context.drawImage(image, left, 0, right - left, height);
  }
}

let redrawing = 0;
function redrawSoon() {
  cancelAnimationFrame(redrawing);
  redrawing = requestAnimationFrame(drawSpectrogram);
}

soundCanvas.onclick = (event) => seek(timeAt(event));
watch("video", () => (tileImages = []));
watch("view", drawSpectrogram);
