// Keeps edits in the browser, and saves them as annotations.
import { $, counted, element } from "./dom.js";
import { videos } from "./content.js";
import { change, state, watch } from "./state.js";

const KEY_PREFIX = `bsn-jax/${document.body.dataset.digest}/`;
let canKeep = true, lastSaved = null;

export const isEdited = (video) => video.work !== video.original;
// What is not annotated in a saved video is learned as background, so a new one has to be checked.
const isComplete = (video) => video.work.isChecked || (video.isAnnotated && isEdited(video));

export function keep(video) {
  try {
    if (isEdited(video)) localStorage.setItem(KEY_PREFIX + video.id, JSON.stringify(video.work));
    else localStorage.removeItem(KEY_PREFIX + video.id);
  } catch {
    canKeep = false; // The storage is full, or switched off.
  }
}

export function restoreEdits() {
  try {
    const kept = { ...localStorage };
    for (const video of videos) video.work = JSON.parse(kept[KEY_PREFIX + video.id] ?? "null") ?? video.original;
  } catch {
    canKeep = false;
  }
}

function saveAnnotations() {
  const complete = videos.filter(isComplete), hasSubsets = complete.some((video) => video.entry.subset);
  const entries = complete.map(({ id, entry, work, markers = [] }) => {
    const annotations = work.annotations
      .toSorted((a, b) => a.start - b.start)
      .map(({ start, end, label, details }) => ({ segment: [start, end], label, details }));
    return [id, { subset: hasSubsets ? "training" : undefined, ...entry, annotations: [...annotations, ...markers] }];
  });
  const file = new Blob([JSON.stringify({ database: Object.fromEntries(entries) }, null, 1)], { type: "application/json" });
  element("a", { href: URL.createObjectURL(file), download: "corrected.json" }).click();
  lastSaved = state.edits;
  showSaving();
}

function showSaving() {
  const count = videos.filter(isComplete).length;
  const waiting = videos.filter((video) => isEdited(video) && !isComplete(video)).map((video) => video.id);
  $("save").disabled = !count;
  $("save").textContent = count ? `Save ${counted(count, "video")}` : "Nothing to save";
  $("saving").textContent = [
    waiting.length && `Saved only once marked as checked: ${waiting.slice(0, 3).join(", ")}${waiting.length > 3 ? ` and ${waiting.length - 3} more` : ""}.`,
    !canKeep && "This browser cannot keep your edits, so save them before you leave.",
    lastSaved === state.edits && "Saved. Train again with --annotations=corrected.json after your other annotations.",
  ].filter(Boolean).join(" ");
}

$("save").onclick = saveAnnotations;
watch("edits", showSaving);
// The same report may be open in another tab.
addEventListener("storage", ({ key, newValue }) => {
  const video = videos.find((own) => KEY_PREFIX + own.id === key);
  if (!video) return;
  video.work = JSON.parse(newValue) ?? video.original;
  change({ edits: state.edits + 1, selected: video === state.video ? null : state.selected });
});
addEventListener("beforeunload", (event) => {
  if (!canKeep && lastSaved !== state.edits && videos.some(isEdited)) event.preventDefault();
});
