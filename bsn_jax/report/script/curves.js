// The time axis, the cursor, and the curves of action, start and end.
import { $, clamp, clock, freshContext } from "./dom.js";
import { bytesIn } from "./content.js";
import { seek } from "./player.js";
import { state, watch } from "./state.js";
import { timeAt, xOf } from "./view.js";

const TICK_SECONDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800], TICK_PIXELS = 80;
const legend = [...$("curves").querySelectorAll("i")], curveCanvas = $("curves").querySelector("canvas");

function drawAxis() {
  const { context, width, height } = freshContext($("axis")), { start, span } = state.view;
  const least = (span * TICK_PIXELS) / width;
  const step = TICK_SECONDS.find((seconds) => seconds >= least) ?? 3600 * Math.ceil(least / 3600);
  $("axis").ariaLabel = `From ${clock(start)} to ${clock(start + span)}`;
  context.fillStyle = "#515b68";
  for (let tick = Math.ceil(start / step); tick * step < start + span; tick++) {
    const x = xOf(tick * step, width);
    context.fillRect(x, 4, 1, height);
    context.fillText(clock(tick * step, step < 1 ? 2 : 0), x + 4, height / 2);
  }
}

// Where several steps share a pixel, it shows their whole range.
function drawCurves() {
  const { curves } = state.video;
  $("curves").hidden = !curves;
  if (!curves) return;
  const values = (curves.values ??= bytesIn(curves.levels)), { offset, step } = curves;
  const { context, width, height } = freshContext(curveCanvas), { start, span } = state.view;
  const [first, last] = [start - step, start + span + step].map(stepAt);
  const group = Math.ceil((last - first + 1) / width), yOf = (level) => height - 2 - ((height - 4) * level) / 255;
  legend.forEach((name, column) => {
    context.beginPath();
    for (let index = first - (first % group); index <= last; index += group) {
      let low = 255, high = 0;
      for (let at = 3 * index + column; at < Math.min(3 * (index + group), values.length); at += 3) {
        low = Math.min(low, values[at]);
        high = Math.max(high, values[at]);
      }
      const x = xOf(offset + (index + group / 2) * step, width);
      context.lineTo(x, yOf(low));
      context.lineTo(x, yOf(high));
    }
    context.strokeStyle = getComputedStyle(name).color;
    context.stroke();
  });
}

function stepAt(seconds) {
  const { offset, step, values } = state.video.curves;
  return clamp(Math.floor((seconds - offset) / step), 0, values.length / 3 - 1);
}

function showValuesAt(seconds) {
  if (!state.video.curves) return;
  legend.forEach((name, column) => {
    name.textContent = `${name.className} ${(state.video.curves.values[3 * stepAt(seconds) + column] / 255).toFixed(2)}`;
  });
}

$("axis").onclick = curveCanvas.onclick = (event) => seek(timeAt(event));
curveCanvas.onpointermove = (event) => showValuesAt(timeAt(event));
watch("view", drawAxis);
watch("view", drawCurves);
watch("time", () => showValuesAt(state.time));
watch("time view", () => ($("cursor").style.left = `${xOf(state.time, 100)}%`));
