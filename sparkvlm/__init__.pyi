# Made by scripts/make_stubs.py. Do not edit.
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sparkvlm import annotator as annotator
from sparkvlm import base as base
from sparkvlm import functions as functions
from sparkvlm.backends.descriptor import Descriptor
from sparkvlm.base import DocumentAssembler as DocumentAssembler
from sparkvlm.base import Finisher as Finisher
from sparkvlm.base import ImageAssembler as ImageAssembler
from sparkvlm.core.errors import CheckpointError as CheckpointError
from sparkvlm.core.errors import EndpointError as EndpointError
from sparkvlm.core.errors import RowError as RowError
from sparkvlm.core.request import Request as Request
from sparkvlm.core.request import Result as Result
from sparkvlm.jobs.evaluation import evaluate as evaluate
from sparkvlm.jobs.stats import BudgetSpent as BudgetSpent
from sparkvlm.jobs.stats import JobStats as JobStats
from sparkvlm.jobs.stats import TooManyErrors as TooManyErrors
from sparkvlm.spark.listing import list_images as list_images
from sparkvlm.spark.notebook import display as display
from sparkvlm.spark.session import start as start
from sparkvlm.spark.vectors import duplicates as duplicates
from sparkvlm.spark.vectors import search as search
from sparkvlm.spark.writing.outcome import measure as measure
from sparkvlm.spark.writing.write import write as write

__version__: str

def version() -> str: ...
def load(
    name: str | os.PathLike[str],
    *,
    engine: str = ...,
    precision: str = ...,
    device: str = ...,
    threads: int | None = ...,
    revision: str | None = ...,
) -> Model:
    """Load a Hugging Face id, a checkpoint folder or a bundle, converting it on first use."""

def connect(
    url: str,
    model: str,
    *,
    api_key_env: str | None = ...,
    api_key_file: str | None = ...,
    max_concurrency: int | None = ...,
    requests_per_minute: float | None = ...,
    request_budget: int | None = ...,
    token_budget: int | None = ...,
    request_timeout: float = ...,
    request_retries: int = ...,
    max_image_side: int = ...,
    extra_body: Mapping[str, Any] = ...,
) -> Model:
    """A model behind a server that speaks OpenAI's chat completions. `url` usually ends in /v1.

    The limits and the budget hold for all calls on the returned model together."""

class Model:
    name: str
    engine: str
    precision: str
    device: str
    def __init__(self, descriptor: Descriptor) -> None: ...
    def generate(
        self,
        requests: Iterable[Request | str] | Request,
        *,
        max_prompt_chars: int = ...,
        prompt: str | None = ...,
        system_prompt: str | None = ...,
        prompt_format: str = ...,
        max_input_length: int | None = ...,
        max_new_tokens: int | None = ...,
        min_new_tokens: int | None = ...,
        max_length: int | None = ...,
        min_length: int | None = ...,
        do_sample: bool = ...,
        temperature: float = ...,
        top_k: int = ...,
        top_p: float = ...,
        seed: int | None = ...,
        repetition_penalty: float | None = ...,
        no_repeat_ngram_size: int | None = ...,
        ignore_token_ids: Sequence[int] = ...,
        stop_token_ids: Sequence[int] = ...,
        stop_strings: Sequence[str] = ...,
        num_beams: int = ...,
        on_loop: str = ...,
        keep_special_tokens: bool = ...,
        multibyte: bool = ...,
        choices: Sequence[str] | Mapping[str, str] | None = ...,
        multi_label: bool = ...,
        questions: Mapping[str, Any] = ...,
        output_schema: Any = ...,
        schema_mode: str = ...,
        date_order: str | None = ...,
        output_regex: str | None = ...,
        label_template: str | Sequence[str] = ...,
        max_image_pixels: int = ...,
        image_detail: str = ...,
        preprocessor: Mapping[str, Any] = ...,
        max_image_tokens: int | None = ...,
        max_images: int = ...,
        allowed_roots: Sequence[str] | None = ...,
        allowed_hosts: Sequence[str] = ...,
        fetch_timeout: float = ...,
        fetch_retries: int = ...,
        pages: str = ...,
        page_range: str | None = ...,
        resolution: int = ...,
        render_timeout: float = ...,
        max_image_bytes: int = ...,
        max_pages: int = ...,
        fps: float | None = ...,
        key_frames: bool = ...,
        max_frames: int | None = ...,
        min_frame_change: float | None = ...,
        max_video_bytes: int = ...,
        max_video_seconds: float = ...,
        on_error: str = ...,
        batch_size: int | None = ...,
        kv_cache_bytes: int = ...,
        reuse_bytes: int = ...,
    ) -> Iterator[Result]:
        """Answer the requests lazily and in order."""
    def embed(
        self,
        requests: Iterable[Request | str] | Request,
        *,
        embed_as: str = ...,
        text_prefix: str | None = ...,
        max_prompt_chars: int = ...,
        max_image_pixels: int = ...,
        image_detail: str = ...,
        preprocessor: Mapping[str, Any] = ...,
        allowed_roots: Sequence[str] | None = ...,
        allowed_hosts: Sequence[str] = ...,
        fetch_timeout: float = ...,
        fetch_retries: int = ...,
        pages: str = ...,
        page_range: str | None = ...,
        resolution: int = ...,
        render_timeout: float = ...,
        max_image_bytes: int = ...,
        max_pages: int = ...,
        fps: float | None = ...,
        key_frames: bool = ...,
        max_frames: int | None = ...,
        min_frame_change: float | None = ...,
        max_video_bytes: int = ...,
        max_video_seconds: float = ...,
        on_error: str = ...,
        batch_size: int | None = ...,
    ) -> Iterator[Result]:
        """Give each image or text a unit vector, lazily and in order. A string is a text, and never a path."""
    def count_tokens(
        self,
        request: Request | str,
        *,
        max_prompt_chars: int = ...,
        prompt: str | None = ...,
        system_prompt: str | None = ...,
        prompt_format: str = ...,
        max_input_length: int | None = ...,
        max_new_tokens: int | None = ...,
        min_new_tokens: int | None = ...,
        max_length: int | None = ...,
        min_length: int | None = ...,
        do_sample: bool = ...,
        temperature: float = ...,
        top_k: int = ...,
        top_p: float = ...,
        seed: int | None = ...,
        repetition_penalty: float | None = ...,
        no_repeat_ngram_size: int | None = ...,
        ignore_token_ids: Sequence[int] = ...,
        stop_token_ids: Sequence[int] = ...,
        stop_strings: Sequence[str] = ...,
        num_beams: int = ...,
        on_loop: str = ...,
        keep_special_tokens: bool = ...,
        multibyte: bool = ...,
        choices: Sequence[str] | Mapping[str, str] | None = ...,
        multi_label: bool = ...,
        questions: Mapping[str, Any] = ...,
        output_schema: Any = ...,
        schema_mode: str = ...,
        date_order: str | None = ...,
        output_regex: str | None = ...,
        label_template: str | Sequence[str] = ...,
        max_image_pixels: int = ...,
        image_detail: str = ...,
        preprocessor: Mapping[str, Any] = ...,
        max_image_tokens: int | None = ...,
        max_images: int = ...,
        allowed_roots: Sequence[str] | None = ...,
        allowed_hosts: Sequence[str] = ...,
        fetch_timeout: float = ...,
        fetch_retries: int = ...,
        pages: str = ...,
        page_range: str | None = ...,
        resolution: int = ...,
        render_timeout: float = ...,
        max_image_bytes: int = ...,
        max_pages: int = ...,
        fps: float | None = ...,
        key_frames: bool = ...,
        max_frames: int | None = ...,
        min_frame_change: float | None = ...,
        max_video_bytes: int = ...,
        max_video_seconds: float = ...,
        on_error: str = ...,
        batch_size: int | None = ...,
        kv_cache_bytes: int = ...,
        reuse_bytes: int = ...,
    ) -> int:
        """Return the prompt's length, images included, without running the model."""
