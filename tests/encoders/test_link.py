import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bsn_jax import EncoderConfig, InputError, load_encoder
from bsn_jax.datasets.dataset import Dataset
from bsn_jax.encoders.extraction import config_for
from bsn_jax.encoders.link import EncoderLink

STORED = Path(__file__).parents[1] / "stored"
FIRST = EncoderLink("df538f99ce2ceda5", STORED / "features_1")
SECOND = EncoderLink("6d0f5a29280e631d", STORED / "features_2")


def test_a_link_copies_its_encoder_without_importing_any_network(tmp_path):
    code = f"""if True:
        import pathlib, sys
        from {EncoderLink.__module__} import EncoderLink
        link = EncoderLink({SECOND.identity!r}, pathlib.Path({str(SECOND.home)!r}))
        link.copy_to(pathlib.Path({str(tmp_path)!r}))
        print(*sys.modules.keys() & {{"jax", "flax", "orbax", "cv2", "av"}}, end="")"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=STORED.parents[1]) == b""
    assert EncoderLink(SECOND.identity, tmp_path).load().identity == SECOND.identity


def test_a_copy_replaces_another_encoder_only_on_request(tmp_path):
    FIRST.copy_to(tmp_path)
    with pytest.raises(InputError, match="holds another encoder"):
        SECOND.copy_to(tmp_path)
    SECOND.copy_to(tmp_path, overwrite=True)
    assert {path.name for path in tmp_path.glob("*/*")} == {"encoder.json", SECOND.identity}
    with pytest.raises(InputError, match="lacks the encoder"):
        EncoderLink(FIRST.identity, tmp_path).load()


@pytest.mark.parametrize("streams", ['["motion"]', '{"motion": "one"}', '{"motion": 1}'])
def test_a_damaged_list_of_streams_is_refused(tmp_path, streams):
    path = shutil.copytree(SECOND.home / "encoder", tmp_path / "encoder") / "encoder.json"
    start = f'"format_version": 3, "streams": {streams}'
    path.write_text(path.read_text().replace('"format_version": 2', start))
    with pytest.raises(InputError, match=r"is damaged|were changed"):
        load_encoder(tmp_path)


def test_a_folder_from_before_the_precision_still_fills_in_the_settings():
    pytest.importorskip("av")
    data = Dataset.open(videos=STORED / "clip.mkv")
    config = config_for(data, EncoderConfig("tiny.safetensors"), SECOND.home)
    assert (config.snippet_seconds, config.size) == (0.25, 32)
