// Starts the page. `page.py` joins the modules in one scope, so their names have to differ.
import "./classes.js";
import "./curves.js";
import "./dragging.js";
import "./inspector.js";
import "./metrics.js";
import "./spectrogram.js";
import { readAddress } from "./scores.js";
import { change, state } from "./state.js";
import { restoreEdits } from "./storage.js";

restoreEdits();
readAddress();
change({ edits: 0, trackScore: state.trackScore });
