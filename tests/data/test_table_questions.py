"""A table is read rightly, or refused with a `columns=` that then reads it rightly."""

import ast
import re

import numpy as np
import pytest

from bsn_jax import Dataset, InputError
from bsn_jax.data.annotations import spreadsheet
from bsn_jax.data.annotations.context import AnnotationFile, Context

FPS = 25
PER_SECOND = {"seconds": 1, "frames": FPS, "milliseconds": 1000}
UNIT_ENDINGS = {
    "seconds": ["", " (s)", "_sec"],
    "frames": ["_frame", " (frames)"],
    "milliseconds": ["_ms", " [ms]"],
}
USUAL_PAIRS = [("start", "end"), ("Onset", "Offset"), ("Begin Time", "End Time")]
OTHER_PAIRS = [("raw_start", "raw_end"), ("von", "bis"), ("t0", "t1")]


def answers(error):
    """The conditions in a message, each with its choice of columns."""
    found = re.findall(r"If (.*), (?:give|add) `columns=(\{.*\})`", str(error))
    return [(condition, ast.literal_eval(choice)) for condition, choice in found]


def rows_of(data):
    return sorted((v.id, round(a, 6), round(b, 6), k) for v in data.videos for a, b, k in v.rows())


def random_table(rng):
    """Returns a table's text, its true rows, its unit, and each role's title and position."""

    def one_of(options):
        return options[rng.integers(len(options))]

    unit, has_header, pair = (
        one_of([*PER_SECOND]),
        rng.random() < 0.75,
        one_of(USUAL_PAIRS * 2 + OTHER_PAIRS),
    )
    # Under a usual header, times are seconds unless it says otherwise.
    ending = one_of(UNIT_ENDINGS[unit] + [""] * 2 * (pair in OTHER_PAIRS))
    titles = {"video": one_of(["video", "File name", "name", "id"]), "start": pair[0] + ending}
    second = one_of(["end", "end", "duration"]) if has_header and pair in USUAL_PAIRS else "end"
    titles[second] = (pair[1] if second == "end" else "duration") + ending
    titles["label"] = one_of(["label", "Behavior", "call_type"])
    if has_header:
        extras = ["remark", "number"] + ["duration"] * (second == "end")
        titles |= {f"other {name}": name for name in extras if rng.random() < 0.3}
    order = [*titles]
    rng.shuffle(order)
    if not has_header or pair in OTHER_PAIRS:  # Then only their order tells a start from an end.
        first, last = sorted(order.index(role) for role in ("start", second))
        order[first], order[last] = "start", second
    tick = one_of([1, 1 / FPS])
    as_clock = unit == "seconds" and rng.random() < 0.3
    delimiter, truth, lines = one_of(",;\t"), [], []

    def written(seconds):
        text = (
            f"{seconds // 60:.0f}:{seconds % 60:05.2f}"
            if as_clock
            else f"{seconds * PER_SECOND[unit]:.10g}"
        )
        return text.replace(".", ",") if delimiter == ";" else text

    suffix = one_of(["", ".mp4"])
    for video in (f"pen{suffix}", f"yard{suffix}", f"quiet{suffix}"):
        edges = np.sort(rng.choice(int(300 / tick), 2 * rng.integers(2, 5), replace=False)) * tick
        for start, end in edges.round(2).reshape(-1, 2).tolist():
            cells = {"video": video, "label": one_of(["dig", "rear"]), "start": written(start)}
            cells |= {"end": written(end), "duration": written(round(end - start, 2))}
            cells |= {"other remark": one_of(["", "unsure"]), "other duration": "300"}
            if video.startswith("quiet"):
                cells |= dict.fromkeys(("start", "end", "duration"), one_of(["", "-1", "NA"]))
            else:
                truth.append((video, start, end, cells["label"]))
            cells["other number"] = str(len(lines) + 1)
            lines.append(delimiter.join(cells[role] for role in order))
    lines.insert(rng.integers(1, len(lines)), one_of(["", delimiter * (len(order) - 1)]))
    header = [delimiter.join(titles[role] for role in order)] * has_header
    names = {
        role: titles[role] if has_header else f"column {order.index(role) + 1}" for role in order
    }
    return "\n".join(header + lines), sorted(truth), unit, names


def is_true(condition, choice, unit, names):
    """Judges a condition as someone who knows the file would."""
    if (said := re.search("the numbers (?:are|count) (.*)", condition)) and said[1] != unit:
        return False
    if roles := re.findall(
        r"(?:^| and )(.+?) (?:is|names) the (start|end|duration|video|label)", condition
    ):
        if roles[0][0] == "it":
            return str(choice[roles[0][1]]).lower() == names[roles[0][1]].lower()
        return all(names.get(role) == name for name, role in roles)
    return bool(said) or condition in (
        f"it is {names['label']}",
        "it is the length of each segment",
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_random_table_is_read_rightly_at_once_or_with_the_suggested_columns(tmp_path, seed):
    rng, path, asked = np.random.default_rng(seed), tmp_path / "table.csv", 0
    for _ in range(15):
        text, truth, unit, names = random_table(rng)
        path.write_text(text)
        chosen, data = {}, None
        for _ in range(4):
            try:
                data = Dataset.open(path, columns=chosen, fps=FPS)
                break
            except InputError as error:
                true = [choice for c, choice in answers(error) if is_true(c, choice, unit, names)]
                assert true, f"{text}\n{error}"
                chosen = {role: name for choice in true for role, name in choice.items()}
        assert data and rows_of(data) == truth, f"{text}\n{chosen}"
        asked += bool(chosen)
    assert 0 < asked < 15


@pytest.mark.parametrize(
    ("text", "condition", "rows"),
    [
        ("name,start,end\nx,1,2\ny,0,3", "it is the label", [("a", 0, 3, "y"), ("a", 1, 2, "x")]),
        ("name,start,end\nx,1,2\ny,0,3", "it names the video", [("x", 1, 2, ""), ("y", 0, 3, "")]),
        ("start,end,camera_type,what\n1,2,wide,x", "it is what", [("a", 1, 2, "x")]),
        ("start,duration\n1,9\n2,9", "each segment", [("a", 1, 10, ""), ("a", 2, 11, "")]),
        ("start,duration,Bis\n1,40,2", "Bis is the end", [("a", 1, 2, "")]),
        ("start_frame,duration\n50,25", "count frames", [("a", 2, 3, "")]),
        ("t_min,t_max\n1.5,2", "t_max is the end", [("a", 1.5, 2, "")]),
        ("start,end\n2:00:01,2:00:02", "they already are", [("a", 7201, 7202, "")]),
        ("25\t50\tx", "count frames", [("a", 1, 2, "x")]),
        ("1.5,x,start\n2,x,stop", "column 1 is the time", [("a", 1.5, 2, "x")]),
        ("Zeit;Behavior;Status\n1,5;x;on\n2;x;off", "Zeit is the time", [("a", 1.5, 2, "x")]),
        ("time,how\n0,on\n1,on\n2,none\n3,none", "it is how", [("a", 0, 2, "on")]),
        (
            "Trial time,Recording time,Behavior,Event\ns,s,,\n3,1,x,state start\n4,2,x,state stop",
            "Recording time",
            [("a", 1, 2, "x")],
        ),
        (
            "start,end,label,start_2,end_2,label_2\n1,2,x,3,4,y\n5,6,z,,,",
            "up to 2 segments",
            [("a", 1, 2, "x"), ("a", 3, 4, "y"), ("a", 5, 6, "z")],
        ),
    ],
)
def test_the_answer_to_a_question_gives_the_rows(tmp_path, text, condition, rows):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=r"has \[1\] .*, \[2\] ") as refusal:
        Dataset.open(path, fps=FPS)
    choice = next(choice for said, choice in answers(refusal.value) if condition in said)
    assert rows_of(Dataset.open(path, columns=choice, fps=FPS)) == rows


@pytest.mark.parametrize(
    ("name", "text", "is_table"),
    [
        ("a.txt", "Dear Jo,\nthe videos are on disk 2, in the blue box.\nBest", False),
        (
            "a.txt",
            "1\n00:00:01,000 --> 00:00:02,000\ndig\n\n2\n00:00:03,000 --> 00:00:04,0\nx",
            False,
        ),
        ("a.txt", 'xmin = 0\nname = "moves" and "more\nxmax = 9', False),
        ("a.csv", "animal,coat\nRex,brown", False),
        ("a.csv", "von,bis\n1,2", True),
        ("a.csv", "start,end\nsoon,later", True),
    ],
)
def test_text_in_which_no_column_could_help_is_no_table(tmp_path, name, text, is_table):
    (tmp_path / name).write_text(text)
    assert spreadsheet.recognises(AnnotationFile(tmp_path / name, Context())) == is_table
