import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.models import save_probe, save_tiny_model
from transformers import AutoModelForCausalLM

from novelprobe.errors import InputError
from novelprobe.model.hosted import find_model
from novelprobe.probes.probe import Probe
from novelprobe.probes.probe_set import bundle_folder, load_probes
from novelprobe.training.export import TrainedProbe, write_bundle
from novelprobe.training.networks import PAPER_SIZES, LayerEncoder, Scorer


@pytest.mark.parametrize("size", PAPER_SIZES)
def test_exported_network_equals_torch(tiny, tmp_path, size):
    states = torch.randn(80, 3, 128)
    scorer = Scorer(LayerEncoder(states, PAPER_SIZES[size]), slope=-3)
    write_bundle(
        TrainedProbe("icgpc", scorer, (0, 1, 2), states[40:], 0.5, ""),
        tiny.service.auditor.engine,
        "icgpc",
        0,
        tmp_path,
    )
    for count in (1, 2, 37):
        np.testing.assert_allclose(
            Probe.load(tmp_path).read(states[:count].numpy()), scorer(states[:count]).detach(), atol=1e-5
        )
    assert str(Path(torch.__file__).parent).encode() not in (tmp_path / "probe.onnx").read_bytes()


def test_small_network_has_the_papers_parameter_count():
    network = LayerEncoder(torch.randn(2, 3, 4096), PAPER_SIZES["small"])
    assert sum(each.numel() for each in network.parameters()) == pytest.approx(147_617, rel=0.001)


def test_other_weights_are_refused_with_the_remedy(tiny_settings, tmp_path):
    other = find_model(save_tiny_model(tmp_path, seed=1))
    with pytest.raises(InputError, match=f"other weights.*novelprobe train --model {tmp_path}"):
        load_probes(other, tiny_settings["probe"])
    with pytest.raises(InputError, match=f"no probe.*novelprobe train --model {tmp_path}"):
        load_probes(other)


def test_same_weights_saved_anew_are_accepted_until_the_template_changes(tiny_model, tiny_settings, tmp_path):
    shutil.copytree(
        tiny_model.folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors")
    )
    AutoModelForCausalLM.from_pretrained(tiny_model.folder, dtype="bfloat16").save_pretrained(
        tmp_path, max_shard_size="5MB"
    )
    assert load_probes(find_model(str(tmp_path)), tiny_settings["probe"]).names == ["verbatim", "watch"]
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}")
    with pytest.raises(InputError, match="another chat template"):
        load_probes(find_model(str(tmp_path)), tiny_settings["probe"])


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("probe.onnx", "junk", "probe.onnx"),
        ("manifest.json", "[", "not a probe's manifest"),
        ("manifest.json", '{"format_version": 1}', "name: Field required"),
        ("manifest.json", '{"format_version": 2}', "newer NovelProbe"),
    ],
)
def test_damaged_bundle_is_named(tiny_model, tiny_settings, tmp_path, file, content, cause):
    shutil.copytree(tiny_settings["probe"][0] / "verbatim", tmp_path, dirs_exist_ok=True)
    (tmp_path / file).write_text(content)
    with pytest.raises(InputError, match=cause):
        load_probes(tiny_model, [tmp_path])


def test_remote_code_is_not_run(tmp_path):
    save_tiny_model(tmp_path)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}})
    )
    with pytest.raises(InputError, match="custom code"):
        find_model(str(tmp_path))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("first", ["icgpc", "watch"])
def test_what_was_trained_last_is_served(tiny_model, tmp_path, first):
    def train(names, seed):
        for name in names:
            made = save_probe(tmp_path / "made", tiny_model, name, seed)
            shutil.copytree(made, bundle_folder(tmp_path / "out", name, len(names) == 1), dirs_exist_ok=True)

    train([first], seed=1)
    train(["verbatim", "watch"], seed=2)
    seeds = {each.name: each.manifest.seed for each in load_probes(tiny_model, [tmp_path / "out"]).all}
    assert seeds == {first: 1} | {"verbatim": 2, "watch": 2}


@pytest.mark.parametrize(
    ("stated", "sentence"),
    [
        ({}, "famous works (not private documents or records)"),
        ({"recipe": "icgpc"}, "no kind of memory"),
        ({"tested_on": ["famous works", "records"]}, "famous works, records (not private documents)"),
    ],
)
def test_probes_say_what_they_were_tested_on(tiny_model, tiny_settings, tmp_path, stated, sentence):
    shutil.copytree(tiny_settings["probe"][0], tmp_path, dirs_exist_ok=True)
    fields = json.loads((manifest := tmp_path / "watch/manifest.json").read_text())
    del fields["tested_on"]
    manifest.write_text(json.dumps(fields | stated))
    assert load_probes(tiny_model, [tmp_path]).tested_on == sentence
