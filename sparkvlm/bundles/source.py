"""From what a user calls a model (a Hugging Face id, a folder, a Spark NLP name) to its bundle."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sparkvlm.bundles import adapter, cache, hub
from sparkvlm.bundles.bundle import MANIFEST, Bundle, FileEntry, version_for
from sparkvlm.bundles.checkpoint import Checkpoint, StoredWeights, has_weights, weight_files
from sparkvlm.bundles.convert import convert, revision_mark
from sparkvlm.bundles.exports import configs
from sparkvlm.bundles.exports.folder import Export
from sparkvlm.bundles.exports.weights import ExportedWeights
from sparkvlm.core.errors import CheckpointError
from sparkvlm.images.sources import local_path
from sparkvlm.models import family_for
from sparkvlm.models.assets import Assets
from sparkvlm.models.family import BaseFamily

# Spark NLP's default names: the publisher's checkpoint, and the precision that the name stands for.
_SPARK_NLP_NAMES: dict[str, tuple[str, str | None]] = {
    "smolvlm_instruct_int4": ("HuggingFaceTB/SmolVLM-Instruct", "int4"),
    "qwen2_vl_2b_instruct_int4": ("Qwen/Qwen2-VL-2B-Instruct", "int4"),
    "phi_3_vision_128k_instruct": ("microsoft/Phi-3-vision-128k-instruct", "int4"),
    "gpt2": ("openai-community/gpt2", "fp32"),
    "zero_shot_classifier_clip_vit_base_patch32": ("openai/clip-vit-base-patch32", None),
    "image_classifier_vit_base_patch16_224": ("google/vit-base-patch16-224", None),
}


@dataclass(frozen=True)
class _Location:
    """A local folder, or a commit on the hub. The hub's weights are downloaded only to convert them."""

    folder: Path
    repo: str | None = None
    commit: str = ""

    def fetch(self) -> Path:
        return hub.weights(self.repo, self.commit) if self.repo else self.folder

    def fingerprint(self, weights: Callable[[Path], list[Path]]) -> bytes:
        """Hashing gigabytes on every load is too slow, so weights are known by path, size and time."""
        if self.repo:
            return self.commit.encode()
        stats = ((str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in weights(self.folder))
        return "".join(map(repr, stats)).encode()


@dataclass(frozen=True)
class Source:
    name: str
    revision: str
    folder: Path  # holds the configs
    precision: str | None = None  # what `auto` means, for a bundle or a Spark NLP name
    base: _Location | None = None  # None for a bundle
    adapter: _Location | None = None

    @classmethod
    def resolve(cls, name: str | os.PathLike[str], revision: str | None = None) -> Source:
        source = cls._named(name, revision)
        if source.base is None:
            return source
        if (config := adapter.read_config(source.base.folder)) is not None:
            return source._adapted(source.base, config.get("base_model_name_or_path"), config.get("revision"))
        return source._identified()

    @classmethod
    def of(cls, bundle: Bundle) -> Source:
        return cls(bundle.manifest.name, bundle.manifest.revision, bundle.folder, bundle.manifest.precision)

    def family(self) -> BaseFamily:
        return family_for(Assets(self.folder))

    def bundle(self, precision: str) -> Bundle:
        """Return this model at that precision, converting it if no one on this machine has."""
        if (base := self.base) is None:
            if precision != self.precision:
                raise CheckpointError(
                    f"This model is a bundle converted to {self.precision}, and cannot become {precision}. "
                    f"Leave the precision at auto, or load the checkpoint {self.name} again."
                )
            return cache.open_verified(self.folder)
        family = self.family()

        def fill(target: Path) -> None:
            family.verify()  # before its weights are fetched
            export = Export.find(folder := base.fetch())
            weights: StoredWeights = (
                ExportedWeights(export, family) if export else Checkpoint(weight_files(folder), family.tensor_name)
            )
            if self.adapter:
                weights = merged = adapter.Merged(weights, self.adapter.fetch(), family)
                if self.adapter == base:
                    merged.check_not_merged()
            convert(family, target, weights, self.name, self._content_revision(base), precision)

        label = re.sub(r"[^\w.-]+", "--", self.name)[-80:]
        return cache.ensure(
            f"{label}-{self.revision[:16]}-{precision}-v{version_for(precision)}{revision_mark()}", fill
        )

    @classmethod
    def _named(cls, name: str | os.PathLike[str], revision: str | None) -> Source:
        text = os.fspath(name)
        folder = Path(local_path(text)).expanduser().absolute()
        if folder.is_dir():
            if revision is not None:
                raise ValueError(f"A revision applies to a Hugging Face id, and {text} is a folder.")
            if (folder / MANIFEST).is_file():
                if adapter.read_config(folder):
                    raise CheckpointError(f"{folder} is converted already. Put the adapter beside the checkpoint.")
                return cls.of(Bundle.open(folder))
            if export := Export.find(folder):
                completed = _gathered(configs.small_files(export), export)
                return cls(folder.resolve().name, "", completed, base=_Location(folder))
            return cls(folder.resolve().name, "", folder, base=_Location(folder))
        repo, precision = _SPARK_NLP_NAMES.get(text, (text, None))
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo):
            raise CheckpointError(
                f"{text!r} is not a folder, a Hugging Face id such as HuggingFaceTB/SmolVLM-500M-Instruct, "
                f"or one of Spark NLP's default names ({', '.join(_SPARK_NLP_NAMES)})."
            )
        commit, small = hub.configs(repo, revision or "main")
        return cls(repo, commit, small, precision, _Location(small, repo, commit))

    def _adapted(self, location: _Location, named: str | None, revision: str | None) -> Source:
        """The base is the checkpoint beside the adapter, or else the one that it names."""
        if has_weights(location.folder) or Export.find(location.folder) or (location.folder / hub.HAS_BASE).exists():
            return replace(self, adapter=location)._identified()
        if not named:
            raise CheckpointError(
                f"The adapter {self.name} names no base model. Set base_model_name_or_path in its "
                f"{adapter.CONFIG}, or put its files in the base's folder."
            )
        near = (folder / named for folder in (location.folder, location.folder.parent) if not location.repo)
        try:
            base = self._named(next(filter(Path.is_dir, near), named), revision)
            if base.base is None or adapter.read_config(base.base.folder):
                raise CheckpointError("that is a converted model, or has an adapter of its own. Name a checkpoint.")
        except ValueError as error:
            raise CheckpointError(f"The adapter {self.name} names the base {named}, but {error}") from error
        own = Assets(location.folder).files()
        # Training may have changed the tokenizer or the template, which are then saved with the adapter.
        has_template = Assets(location.folder).chat_template()
        kept = {k: v for k, v in Assets(base.folder).files().items() if not (has_template and "chat_template" in k)}
        return replace(base, name=self.name, folder=_gathered({**kept, **own}), adapter=location)._identified()

    def _identified(self) -> Source:
        assert self.base
        if self.base.repo and not self.adapter:
            return self
        self.family()
        parts = [self.base.fingerprint(_weights_in), self.adapter.fingerprint(_adapter_in) if self.adapter else b""]
        parts += [path.read_bytes() for path in Assets(self.folder).files().values()]
        return replace(self, revision=_hash(parts))

    def _content_revision(self, base: _Location) -> str:
        """A revision that depends on the checkpoint's content, and not on its location or the precision."""
        if base.repo and not self.adapter:
            return self.revision
        files = [] if base.repo else _weights_in(base.folder)
        files += _adapter_in(self.adapter.fetch()) if self.adapter else []
        files += [path for _, path in sorted(Assets(self.folder).files().items())]
        return _hash([base.commit.encode(), *(FileEntry.of(path).sha256.encode() for path in files)])


def _weights_in(folder: Path) -> list[Path]:
    return export.files if (export := Export.find(folder)) else weight_files(folder)


def _adapter_in(folder: Path) -> list[Path]:
    return [adapter.weight_file(folder), folder / adapter.CONFIG]


def _gathered(files: Mapping[str, Path], export: Export | None = None) -> Path:
    """A cached folder with copies of these small files, plus any configs that the export lacks."""

    def fill(folder: Path) -> None:
        for name, path in files.items():
            shutil.copyfile(path, folder / name)
        if export:
            configs.complete(export, folder)

    parts = [name.encode() + path.read_bytes() for name, path in sorted(files.items())]
    return cache.configs(_hash([*parts, _Location(export.folder).fingerprint(_weights_in) if export else b""]), fill)


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:40]
