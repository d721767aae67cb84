"""From what a user calls a model (a Hugging Face id, a folder, a Spark NLP name) to its bundle."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from sparkvlm.bundles import cache, hub
from sparkvlm.bundles.bundle import FORMAT_VERSION, MANIFEST, Bundle, FileEntry
from sparkvlm.bundles.checkpoint import refuse_export, weight_files
from sparkvlm.bundles.convert import convert
from sparkvlm.core.errors import CheckpointError
from sparkvlm.models import family_for
from sparkvlm.models.assets import ASSET_NAMES, Assets
from sparkvlm.models.family import BaseFamily

# Spark NLP's default names: the publisher's checkpoint, and the precision that the name stands for.
_SPARK_NLP_NAMES: dict[str, tuple[str, str | None]] = {
    "smolvlm_instruct_int4": ("HuggingFaceTB/SmolVLM-Instruct", "int4"),
    "qwen2_vl_2b_instruct_int4": ("Qwen/Qwen2-VL-2B-Instruct", "int4"),
    "phi_3_vision_128k_instruct": ("microsoft/Phi-3-vision-128k-instruct", "int4"),
    "gpt2": ("openai-community/gpt2", "fp32"),
    "zero_shot_classifier_clip_vit_base_patch32": ("openai/clip-vit-base-patch32", None),
}


@dataclass(frozen=True)
class Source:
    name: str
    revision: str
    folder: Path  # holds the configs; for a hub model, the weights are fetched only to convert them
    precision: str | None = None  # what `auto` means for this source, if it has a say
    on_hub: bool = False

    @classmethod
    def resolve(cls, name: str | os.PathLike[str], revision: str | None = None) -> Source:
        text = os.fspath(name)
        folder = Path(text).expanduser().absolute()
        if folder.is_dir():
            if revision is not None:
                raise ValueError(f"A revision applies to a Hugging Face id, and {text} is a folder.")
            return cls._local(folder)
        repo, precision = _SPARK_NLP_NAMES.get(text, (text, None))
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo):
            raise CheckpointError(
                f"{text!r} is not a folder, a Hugging Face id such as HuggingFaceTB/SmolVLM-500M-Instruct, "
                f"or one of Spark NLP's default names ({', '.join(_SPARK_NLP_NAMES)})."
            )
        commit, configs = hub.configs(repo, revision or "main")
        return cls(repo, commit, configs, precision, on_hub=True)

    @classmethod
    def of(cls, bundle: Bundle) -> Source:
        return cls(bundle.manifest.name, bundle.manifest.revision, bundle.folder, bundle.manifest.precision)

    @classmethod
    def _local(cls, folder: Path) -> Source:
        if (folder / MANIFEST).is_file():
            return cls.of(Bundle.open(folder))
        refuse_export(folder)
        family_for(Assets(folder))
        # Hashing gigabytes on every load is too slow, so weights are known by path, size and time.
        digest = hashlib.sha256()
        for path in weight_files(folder):
            digest.update(repr((str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns)).encode())
        for asset in ASSET_NAMES:
            digest.update((folder / asset).read_bytes() if (folder / asset).is_file() else b"")
        return cls(folder.resolve().name, digest.hexdigest()[:40], folder)

    def family(self) -> BaseFamily:
        return family_for(Assets(self.folder))

    def bundle(self, precision: str) -> Bundle:
        """Return this model at that precision, converting it if no one on this machine has."""
        if (self.folder / MANIFEST).is_file():
            if precision != self.precision:
                raise CheckpointError(
                    f"This model is a bundle converted to {self.precision}, and cannot become {precision}. "
                    f"Leave the precision at auto, or load the checkpoint {self.name} again."
                )
            return Bundle.open(self.folder)
        self.family()  # refuse an unsupported model before fetching its weights

        def fill(target: Path) -> None:
            self.family().verify()
            folder = hub.weights(self.name, self.revision) if self.on_hub else self.folder
            refuse_export(folder)
            convert(folder, target, self.name, self.revision if self.on_hub else _content_hash(folder), precision)

        label = re.sub(r"[^\w.-]+", "--", self.name)[-80:]
        return cache.ensure(f"{label}-{self.revision[:16]}-{precision}-v{FORMAT_VERSION}", fill)


def _content_hash(folder: Path) -> str:
    """Names a local checkpoint wherever it is copied to, and however it is converted."""
    files = [*weight_files(folder), *(folder / name for name in sorted(ASSET_NAMES) if (folder / name).is_file())]
    return hashlib.sha256("".join(FileEntry.of(path).sha256 for path in files).encode()).hexdigest()[:40]
