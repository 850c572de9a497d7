// The selected event: its verdict in words, and the fields and buttons that change it.
import { $, clock, element, scoreText } from "./dom.js";
import { report } from "./content.js";
import { addEvent, deleteSelected, editSelected, markChecked, redoable, replaceWork, stepBack, undecidedResults, undoable } from "./edits.js";
import { counterpartOf, judged, tiou } from "./judging.js";
import { stepThroughList } from "./list.js";
import { change, state, watch } from "./state.js";
import { isEdited } from "./storage.js";
import { tracks } from "./tracks.js";

const VERDICT_WORDS = { right: "Right", false: "False", mislabelled: "Wrongly labelled", found: "Found", missed: "Missed", unjudged: "Not judged, since this stretch is unlabelled" };
const knownLabels = new Set(report.classes);

const described = (row) => `${row.label || "an event"}, ${clock(row.start)} to ${clock(row.end)}${"score" in row ? `, score ${scoreText(row.score)}` : ""}`;

function describeSelected() {
  if (!state.selected) return "Click a bar to see it, and to correct it.";
  const { track, row } = state.selected, verdict = judged(state.video).verdicts?.get(row), other = counterpartOf(state.selected);
  const isDeleted = track === "results" && state.video.work.rejected.includes(row.index);
  const kind = isDeleted ? "Deleted" : (VERDICT_WORDS[verdict?.kind] ?? { annotations: "Annotation", results: "Result", tracks: "Object" }[track]);
  const relation = other ? `\n${verdict?.partner ? "Partner" : "Nearest"}: ${described(other)}; tIoU ${tiou(row, other).toFixed(2)}` : "";
  return `${kind}: ${described(row)}${relation}`;
}

function showSelected() {
  const { video, selected } = state, row = selected?.track === "tracks" ? null : selected?.row;
  if (selected && !tracks[selected.track].lanes.has(selected.row)) return change({ selected: null });
  $("name").textContent = $("name").title = video.id;
  $("picked").textContent = describeSelected();
  $("fields").disabled = $("delete").disabled = !row;
  $("accept").disabled = selected?.track !== "results";
  $("undo").disabled = !undoable.length;
  $("redo").disabled = !redoable.length;
  $("reset").disabled = !isEdited(video);
  $("label").value = row?.label ?? "";
  for (const name of ["start", "end"]) $(name).value = row ? Number(row[name].toFixed(3)) : "";
  const left = undecidedResults(video).length;
  $("checked").disabled = video.work.isChecked;
  $("checked").textContent = video.work.isChecked ? "✓ Checked" : left ? `Accept ${left} and go on` : "Checked, go on";
}

// Labels that differ only in letter case are one class.
function typedLabel() {
  const text = $("label").value.normalize("NFC").trim().replace(/\s+/g, " ");
  const label = [...knownLabels].find((own) => own.toLowerCase() === text.toLowerCase()) ?? text;
  if (label && !knownLabels.has(label)) $("labels").append(element("option", { value: label }));
  knownLabels.add(label);
  return label;
}

$("labels").append(...report.classes.map((value) => element("option", { value })));
$("label").onchange = () => editSelected({ label: typedLabel() });
for (const name of ["start", "end"]) {
  $(name).onchange = () => ($(name).value ? editSelected({ [name]: $(name).valueAsNumber }) : showSelected());
}
$("fields").onkeydown = ({ key }) => {
  if (key === "Escape") showSelected();
  if (key === "Escape" || key === "Enter") setTimeout(() => $("timeline").focus({ preventScroll: true }));
};
$("accept").onclick = () => editSelected();
$("delete").onclick = deleteSelected;
$("add").onclick = () => addEvent({ start: state.time, end: state.time + state.view.span / 20 });
$("undo").onclick = () => stepBack(undoable, redoable);
$("redo").onclick = () => stepBack(redoable, undoable);
$("reset").onclick = () => replaceWork(state.video.original);
$("checked").onclick = () => {
  markChecked();
  stepThroughList(1);
};
watch("selected score trackScore hidden edits", showSelected);
