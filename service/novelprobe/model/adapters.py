"""Merges a PEFT adapter into its base model, so that every engine and probe sees an ordinary model."""

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path

import xxhash
from filelock import FileLock

from novelprobe.files.store import cache_folder

ADAPTER_WEIGHTS = "adapter_model.safetensors"


def base_of(adapter: Path) -> str:
    config = json.loads((adapter / "adapter_config.json").read_text(encoding="utf-8"))
    if not (base := config.get("base_model_name_or_path")):
        raise ValueError("its adapter_config.json has no base_model_name_or_path")
    return str(base)


def merged_folder(adapter: Path, base: Path) -> Path:
    """It is kept in the cache folder, for as long as the files of both stay the same."""
    files = sorted(file for each in (adapter, base) for file in each.iterdir() if file.is_file())
    identity = repr([(str(file.resolve()), file.stat().st_size, file.stat().st_ctime_ns) for file in files])
    folder = cache_folder() / f"merged-{xxhash.xxh3_128_hexdigest(identity.encode())}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                _merge(adapter, base, Path(scratch, "model"))
                Path(scratch, "model").rename(folder)
    return folder


def _merge(adapter: Path, base: Path, folder: Path) -> None:
    if not find_spec("peft"):
        raise ValueError("an adapter needs the peft extra: pip install '.[peft]'")
    from peft import PeftConfig, PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    if PeftConfig.from_pretrained(str(adapter)).is_prompt_learning:
        raise ValueError("this adapter learns a prompt, which cannot be merged into the weights")
    has_tokenizer = (adapter / "tokenizer_config.json").exists()
    tokenizer = AutoTokenizer.from_pretrained(
        adapter if has_tokenizer else base, trust_remote_code=False, mistral_format=False
    )
    network = AutoModelForCausalLM.from_pretrained(base, dtype="auto", trust_remote_code=False)
    if len(tokenizer) > network.config.get_text_config().vocab_size:
        network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    try:
        # By default PEFT goes on without the weights that it cannot place, and a scan would find nothing.
        tuned = PeftModel.from_pretrained(network, adapter, torch_device="cpu", strict_adapter_check="error")
        tuned.merge_and_unload(safe_merge=True).save_pretrained(folder)
    except RuntimeError as error:
        raise ValueError(f"the adapter does not fit its base model: {str(error)[:300]}") from error
    tokenizer.save_pretrained(folder)
