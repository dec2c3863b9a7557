"""Files as people really have them load the same, or the error names the cause."""

import json
import shlex
import shutil

import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, processors

from draftgraph import TINY_TARGET, _native
from draftgraph._commands.generate import Completion
from draftgraph._commands.printing import TextPrinter
from draftgraph._commands.prompts import Prompt
from saved_models import DRAFTERS, load, save

PROMPT = "--prompt", "class", "--max-tokens", 8
INDEX = "model.safetensors.index.json"


def assert_runs(cli, reference, *flags):
    assert cli.records(*flags, *PROMPT)[0]["output_ids"] == reference[0]["output_ids"][:8]


def index_weights(folder, shard):
    names = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").rename(folder / shard)
    (folder / INDEX).write_text(json.dumps({"weight_map": dict.fromkeys(names, shard)}, indent=1))


def test_hub_cache_of_files_saved_on_windows(cli, reference, target, tmp_path):
    index_weights(target, "part one.safetensors")
    cache = tmp_path / "my modèles" / "models--owner--model"
    snapshot = cache / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    (cache / "blobs").mkdir()
    for number, file in enumerate(target.iterdir()):
        data = file.read_bytes()
        if file.suffix == ".json":
            data = b"\xef\xbb\xbf\r\n" + data.replace(b"\n", b"\r\n\r\n")
        (cache / "blobs" / str(number)).write_bytes(data)
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    assert_runs(cli, reference, "--target", f"{snapshot}/", "--drafter", DRAFTERS["dflash"])
    assert "or a folder in" in cli.error("--target", cache)


def test_index_with_paths_from_its_own_folder(cli, reference, target):
    index_weights(target, "./part.safetensors")
    assert_runs(cli, reference, "--target", target)


def test_index_with_paths_in_another_folder(cli, target):
    (target / "weights").mkdir()
    index_weights(target, "weights/part.safetensors")
    assert "and not 'weights/part.safetensors'" in cli.error("--target", target)


@pytest.mark.parametrize(
    "name",
    [
        "model.safetensors",
        INDEX,
        "part.safetensors",
        "config.json",
        "generation_config.json",
        "tokenizer.json",
    ],
)
def test_link_whose_blob_is_gone(cli, target, name):
    if not (target / name).exists():
        index_weights(target, "part.safetensors")
    (target / name).unlink()
    (target / name).symlink_to("../../blobs/1")
    assert f"{name} is missing: it links to ../../blobs/1" in cli.error("--target", target)


def test_copy_does_not_drop_a_link_whose_blob_is_gone(cli, drafter, tmp_path):
    torch.save(load_file(drafter / "model.safetensors"), drafter / "pytorch_model.bin")
    (drafter / "chat_template.jinja").symlink_to("../../blobs/1")
    new = tmp_path / "new"
    for command in (
        ["convert", drafter, new],
        ["compress", new, "--backend", "cpu", "--drafter", drafter],
    ):
        (line,) = cli.run(*command).stderr.splitlines()
        assert "chat_template.jinja is missing: it links to" in line
        assert list(tmp_path.iterdir()) == [drafter]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda text: text.encode("utf-16"), "not valid JSON in UTF-8"),
        (
            lambda text: text.replace("{", '{"vocab_size": 9,', 1).encode(),
            '"vocab_size" is given twice',
        ),
    ],
)
def test_ambiguous_config(cli, target, edit, cause):
    (target / "config.json").write_bytes(edit((target / "config.json").read_text()))
    assert cause in cli.error("--target", target)


def test_dflash_keys_in_either_place(cli, tmp_path):
    config, tensors = load(DRAFTERS["dflash"])
    config["dflash_config"]["block_size"] = config.pop("block_size")
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    moved = save(tmp_path / "moved", config, tensors)
    assert cli.records("--drafter", moved, *PROMPT) == cli.records(
        "--drafter", DRAFTERS["dflash"], *PROMPT
    )


@pytest.mark.parametrize("shards", [1, 2])
def test_pickle_is_refused_with_a_command_that_works(cli, reference, tmp_path, shards):
    folder = shutil.copytree(TINY_TARGET, tmp_path / "it's $old")
    tensors = load_file(TINY_TARGET / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    (folder / "model.safetensors").unlink()
    files = {
        name: "pytorch_model.bin" if shards == 1 else f"./pytorch_model-{i % 2}.bin"
        for i, name in enumerate(tensors)
    }
    for file in set(files.values()):
        torch.save({name: t for name, t in tensors.items() if files[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    line = cli.error("--target", folder)
    assert "is pickled" in line
    *command, _ = shlex.split(line.split("with: draftgraph ")[1])
    assert cli.run(*command, tmp_path / "new").returncode == 0
    assert_runs(cli, reference, "--target", tmp_path / "new")
    assert len({file.stat().st_mode for file in (tmp_path / "new").iterdir()}) == 1


def test_pickle_under_another_name_is_pointed_out(cli, target):
    (target / "model.safetensors").rename(target / "model.pt")
    assert "model.pt looks pickled" in cli.error("--target", target)
    (target / "pytorch_model.bin").touch()
    assert "pytorch_model.bin is pickled" in cli.error("--target", target)


def test_convert_refuses_a_pickle_of_more_than_tensors(cli, target, tmp_path):
    torch.save({"weight": shlex.shlex}, target / "pytorch_model.bin")
    assert "holds more than tensors" in cli.run("convert", target, tmp_path / "new").stderr
    assert not (tmp_path / "new").exists()


def test_start_token_is_added_once():
    tokenizer = Tokenizer.from_file(str(TINY_TARGET / "tokenizer.json"))
    start = tokenizer.id_to_token(2046)
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{start} $A", special_tokens=[(start, 2046)]
    )
    for text in "class", f"{start}class":
        assert Prompt("", text).token_ids(tokenizer, 8) == [2046, 493]


def test_space_before_the_first_new_word_is_printed(capsys):
    """Llama 2's tokenizer drops it from the start of a text."""
    tokenizer = Tokenizer(models.WordLevel({"▁one": 0, "▁two": 1}))
    tokenizer.decoder = decoders.Metaspace()
    completion = Completion(Prompt("", [0]), [0], None, [1], finish=_native.Finish.LENGTH)
    TextPrinter(tokenizer, with_headings=False).show(completion)
    assert capsys.readouterr().out == "one two\n"
