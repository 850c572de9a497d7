import pytest

from bsn_jax import Dataset, InputError
from bsn_jax.cli.wording import with_flags


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give `fps=`, or `videos=`.", "Give --fps, or --videos."),
        ("Give `overwrite=True`.", "Give --overwrite."),
        ("`min_score=0` lists them", "--min_score=0 lists them"),
        ("`columns={'video': 1, 'label': 'NAME'}`", "--columns=video=1,label=NAME"),
        ("`columns={'label': ''}`", "--columns=label="),
        ("`output='my {video}.vtt'`", "--output='my {video}.vtt'"),
        ("The label `a=b c` and `bsn extract`", "The label `a=b c` and `bsn extract`"),
    ],
)
def test_keywords_become_flags(message, expected):
    assert with_flags(message) == expected


def test_one_error_names_a_keyword_in_python_and_a_flag_in_a_command(refusal, tmp_path):
    (path := tmp_path / "a.csv").write_text("a,1,2\nb,3,4\n")
    with pytest.raises(InputError, match=r"`columns=\{'start_seconds': 2, 'end") as error:
        Dataset.open(path)
    message = refusal("check", f"--annotations={path}")
    assert "--" not in str(error.value) and "`" not in message
    assert "--columns=start_seconds=2,end_seconds=3" in message
