"""Hub ids, against a stand-in for the hub's client that serves folders."""

import json
import shutil
from fnmatch import fnmatch
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub.utils import TensorInfo
from typer.testing import CliRunner

from draftgraph import TINY_DRAFTER, TINY_TARGET, Drafter, Engine, Error, RankGroup
from draftgraph._cli import app
from saved_models import DRAFTERS, edited

SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"


class Hub:
    def __init__(self, root):
        self.root, self.fetched = root, set()

    def publish(self, name, source, revision="main"):
        return shutil.copytree(source, self.root / "remote" / name / revision)

    def remote(self, name, revision):
        folder = self.root / "remote" / name / (revision or "main")
        if not folder.is_dir():
            raise OSError(f"404 for revision {revision}")
        return folder

    def snapshot_download(self, name, revision, allow_patterns, **_):
        remote = self.remote(name, revision)
        cached = self.root / "cache" / remote.relative_to(self.root)
        cached.mkdir(parents=True, exist_ok=True)
        for file in remote.iterdir():
            if any(fnmatch(file.name, pattern) for pattern in allow_patterns):
                self.fetched.add(f"{name}/{file.name}")
                if not (cached / file.name).exists():
                    (cached / file.name).symlink_to(file)
        return str(cached)

    def file_exists(self, name, file, revision):
        return (self.remote(name, revision) / file).exists()

    def parse_safetensors_file_metadata(self, name, file, revision):
        stored = (self.remote(name, revision) / file).read_bytes()
        header = json.loads(stored[8 : 8 + int.from_bytes(stored[:8], "little")])
        header.pop("__metadata__", None)
        return SimpleNamespace(tensors={key: TensorInfo(**info) for key, info in header.items()})

    @property
    def fetched_weights(self):
        return {file for file in self.fetched if not file.endswith(".json")}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    hub = Hub(tmp_path)
    for call in "snapshot_download", "file_exists", "parse_safetensors_file_metadata":
        monkeypatch.setattr(huggingface_hub, call, getattr(hub, call))
    return hub


def tokens_of(target, drafter=None):
    with Engine(RankGroup([0], virtual=True), target, drafter, dtype="float32") as engine:
        engine.submit([493], max_tokens=8)
        tokens = []
        while not engine.idle:
            tokens += [token for progress in engine.step() for token in progress.tokens]
    return tokens


def inspected(*arguments):
    result = CliRunner().invoke(app, ["inspect", "--json", *map(str, arguments)])
    assert result.exit_code == 0, result.exception
    found = json.loads(result.stdout)
    return [model | {"name": ""} for model in found["models"]], found["plan"]


def write_index(folder, shard):
    (folder / INDEX).write_text(json.dumps({"weight_map": {"model.norm.weight": shard}}))


@pytest.mark.parametrize("layout", ["single", "stale index", "shards"])
def test_an_id_loads_as_its_folder_does(hub, reference, layout):
    folder = hub.publish("lab/target", TINY_TARGET)
    hub.publish("lab/drafter", TINY_DRAFTER)
    (folder / "pytorch_model.bin").touch()
    weights = "part.safetensors" if layout == "shards" else SINGLE
    (folder / SINGLE).rename(folder / weights)
    if layout != "single":
        write_index(folder, "part.safetensors")
    assert inspected("lab/target", "--drafter", "lab/drafter") == inspected(
        folder, "--drafter", TINY_DRAFTER
    )
    assert hub.fetched_weights == set()
    assert tokens_of("lab/target", "lab/drafter") == reference[0]["output_ids"][:8]
    assert hub.fetched_weights == {f"lab/target/{weights}", f"lab/drafter/{SINGLE}"}


def test_a_revision_picks_its_own_files(hub):
    hub.publish("lab/drafter", TINY_DRAFTER)
    hub.publish("lab/drafter", DRAFTERS["eagle3"], "refs/pr/2")
    assert inspected("lab/drafter@refs/pr/2") == inspected(DRAFTERS["eagle3"])
    methods = [Drafter.describe(f"lab/drafter{at}").method for at in ("", "@main", "@refs/pr/2")]
    assert methods == ["dspark", "dspark", "eagle3"]
    with pytest.raises(Error, match="did not give it: 404 for revision v9"):
        Drafter.describe("lab/drafter@v9")
    for name in "lab/drafter@", "lab/drafter@../main":
        with pytest.raises(Error, match="is not a hub id"):
            Drafter.describe(name)


def test_a_drafter_fetches_its_targets_weights_only_if_it_takes_some(hub, tmp_path):
    foreign = edited(TINY_TARGET, tmp_path / "foreign", architectures=["OtherForCausalLM"])
    folder = hub.publish("lab/target", foreign)
    (folder / SINGLE).rename(folder / "part.safetensors")
    write_index(folder, "part.safetensors")
    rank = RankGroup([0], virtual=True).ranks[0]
    assert Drafter(rank, TINY_DRAFTER, target="lab/target").spec.taps == (0, 2, 3)
    assert Drafter.describe(DRAFTERS["dflash"], target="lab/target").taps == (1, 2)
    assert hub.fetched_weights == set()
    assert Drafter(rank, DRAFTERS["dflash"], target="lab/target").warnings == []
    assert hub.fetched_weights == {"lab/target/part.safetensors"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["MixtralForCausalLM"]}, "is Mixtral"),
        ({"qk_gain": 2}, "'qk_gain' is not"),
    ],
)
def test_a_model_that_cannot_run_is_refused_before_its_weights_are_fetched(
    hub, tmp_path, changes, cause
):
    hub.publish("lab/target", edited(TINY_TARGET, tmp_path / "edited", **changes))
    with pytest.raises(Error, match=cause):
        tokens_of("lab/target")
    assert hub.fetched_weights == set()


def test_pickles_are_never_fetched(hub):
    folder = hub.publish("lab/target", TINY_TARGET)
    (folder / SINGLE).rename(folder / "pytorch_model.bin")
    with pytest.raises(Error, match="draftgraph convert lab/target NEW_FOLDER"):
        tokens_of("lab/target")
    assert hub.fetched_weights == set()
