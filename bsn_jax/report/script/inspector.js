// The selected event: its verdict in words, and the fields and buttons that change it.
import { $, clock, element, scoreText } from "./dom.js";
import { isPoint, report } from "./content.js";
import { addEvent, deleteSelected, editSelected, markChecked, redoable, replaceWork, segmentFrom, stepBack, undecidedResults, undoable } from "./edits.js";
import { counterpartOf, judged, tiou } from "./judging.js";
import { stepThroughList } from "./list.js";
import { change, state, watch } from "./state.js";
import { isEdited } from "./storage.js";
import { tracks } from "./tracks.js";

const VERDICT_WORDS = { right: "Right", false: "False", mislabelled: "Wrongly labelled", found: "Found", missed: "Missed", unjudged: "Not judged, since this stretch is unlabelled" };
const knownLabels = new Set(report.classes);

const timesOf = (row) => (isPoint(row) ? `at ${clock(row.start)}` : `${clock(row.start)} to ${clock(row.end)}`);
const compared = (a, b) => (isPoint(a) ? `${Math.abs(a.start - b.start).toFixed(3)} s apart` : `tIoU ${tiou(a, b).toFixed(2)}`);
const described = (row) => `${row.label || "an event"}, ${timesOf(row)}${"score" in row ? `, score ${scoreText(row.score)}` : ""}`;

function describeSelected() {
  if (!state.selected) return "Click an event to see it, and to correct it.";
  const { track, row } = state.selected, verdict = judged(state.video).verdicts?.get(row), other = counterpartOf(state.selected);
  const isDeleted = track === "results" && state.video.work.rejected.includes(row.index);
  const kind = isDeleted ? "Deleted" : (VERDICT_WORDS[verdict?.kind] ?? { annotations: "Annotation", results: "Result", tracks: "Object" }[track]);
  const relation = other ? `\n${verdict?.partner ? "Partner" : "Nearest"}: ${described(other)}; ${compared(row, other)}` : "";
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
  const hasOneTime = row ? isPoint(row) : report.pointLabels.length > 0 && !report.segmentLabels.length;
  $("startName").textContent = hasOneTime ? "Time" : "Start";
  $("end").parentElement.hidden = hasOneTime;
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
$("add").onclick = () => addEvent(segmentFrom(state.time));
$("addPoint").onclick = () => addEvent({ start: state.time, end: state.time });
$("addPoint").hidden = !(report.pointLabels.length && report.segmentLabels.length);
$("undo").onclick = () => stepBack(undoable, redoable);
$("redo").onclick = () => stepBack(redoable, undoable);
$("reset").onclick = () => replaceWork(state.video.original);
$("checked").onclick = () => {
  markChecked();
  stepThroughList(1);
};
watch("selected score trackScore hidden edits", showSelected);
