// The counts at the current score, and the evaluator's figures for the whole file.
import { $, element } from "./dom.js";
import { report, videos } from "./content.js";
import { f1Of, isJudged, judged } from "./judging.js";
import { watch } from "./state.js";

function showCounts() {
  const total = { results: 0, annotations: 0, right: 0, mislabelled: 0, false: 0 }, judgedVideos = videos.filter(isJudged);
  for (const video of judgedVideos) for (const key in total) total[key] += judged(video).counts[key];
  const percent = (part, whole) => ((100 * part) / (whole || 1)).toFixed(1);
  const ofPoints = report.pointLabels.length ? `, or as points within ${report.tolerance} s` : "";
  const figures = [
    ["Right", total.right, `Results that match an annotation of their label, with a tIoU of at least 0.5${ofPoints}`],
    ["Wrong label", total.mislabelled, "Results that lie on an annotation of another label, which is missed"],
    ["False", total.false, "The other results"],
    ["Missed", total.annotations - total.right, "Annotations without a right result"],
    ["Precision", percent(total.right, total.results), "The share of the results that are right"],
    ["Recall", percent(total.right, total.annotations), "The share of the annotations that are found"],
    ["F1", total.right ? f1Of(total).toFixed(1) : "0.0", "The harmonic mean of precision and recall"],
  ];
  $("counts").replaceChildren(...figures.map(([name, value, title]) => (
    element("div", { title }, element("dt", {}, name), element("dd", {}, judgedVideos.length ? value : "–"))
  )));
}

document.title = $("title").textContent = report.title;
$("metrics").hidden = !report.figures.length;
$("notes").textContent = report.notes.join("\n");
for (const [name, value, meaning] of report.figures) {
  $("figures").append(element("dt", {}, name), element("dd", {}, element("b", {}, value.toFixed(name === "point_error" ? 3 : 1)), meaning));
}
for (const [name, value] of report.classFigures) {
  $("classFigures").append(element("div", {}, element("dt", {}, name), element("dd", {}, `Average precision ${value.toFixed(1)}`)));
}
$("plots").hidden = !report.plots;
if (report.plots) $("plots").src = `data:image/svg+xml;base64,${report.plots}`;
watch("score hidden edits", showCounts);
