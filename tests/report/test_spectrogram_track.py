"""The report plays sound, and shows its spectrogram on the timeline's clock."""

import numpy as np
import pytest

from tests.media import bursts, write_sound
from tests.report.driving import wait_until

DARK_SPAN = """() => {
  const canvas = document.querySelector("#sound canvas"), { width, height } = canvas;
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height), dark = [];
  for (let at = 0; at < data.length; at += 4)
    if (data[at + 3] > 200 && data[at] < 60) dark.push((at / 4) % width);
  return dark.length && [Math.min(...dark) / width, Math.max(...dark) / width];
}"""


def test_sound_plays_and_its_spectrogram_lies_over_its_events(report, tmp_path):
    (folder := tmp_path / "sound").mkdir()
    for name in ("linked.wav", "copied.mp3"):
        write_sound(folder / name, bursts([(7, 7.5)], 10, 8000), 8000)
    rows = dict.fromkeys(["linked", "copied"], ((7, 7.05, "beep", 0.9),))
    page = report({}, rows, f"--audio={folder}")
    for name in rows:
        page.get_by_title(name).first.click()
        wait_until(page, f"({DARK_SPAN})() && document.querySelector('#player').duration > 9.9")
        assert 10 * np.array(page.evaluate(DARK_SPAN)) == pytest.approx([7, 7.5], abs=0.06)
        assert page.is_hidden("#trouble") and not page.eval_on_selector("#player", "p => p.muted")
    assert [path.suffix for path in (tmp_path / "r_videos").iterdir()] == [".flac"]
