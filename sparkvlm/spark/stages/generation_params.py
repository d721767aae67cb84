"""The Params that all annotators share."""

from __future__ import annotations

import json
from typing import Any

from sparkvlm.backends import hardware
from sparkvlm.backends.options import plain_questions
from sparkvlm.questions.schemas import as_json_schema
from sparkvlm.runtimes import ENGINES
from sparkvlm.spark.shipping.shipment import SHIPPING
from sparkvlm.spark.stages.params import (
    HasSettings,
    Setting,
    boolean,
    integer,
    integers,
    number,
    one_of,
    refused,
    string,
    strings,
)


def _one_column(value: Any) -> list[str]:
    if len(strings(value)) != 1:
        raise TypeError(f"An annotator reads exactly one column; got {value!r}.")
    return strings(value)


def _schema(value: Any) -> str:
    """As text, since Spark saves Params as JSON and a Pydantic class is none."""
    return json.dumps(as_json_schema(value))


class GenerationParams(HasSettings):
    inputCols = Setting("The one annotation column to read", _one_column)
    outputCol = Setting("The DOCUMENT column to write", string)
    lazyAnnotator = Setting("Whether LightPipeline skips this stage", boolean, False)
    onError = Setting("record a row's fault in its metadata, or fail", one_of("record", "fail"), "record", "on_error")

    engine = Setting("The runtime", one_of("auto", *ENGINES), "auto")
    precision = Setting("fp32 gives the publisher's answers", one_of("auto", *hardware.PRECISIONS), "auto")
    device = Setting("Where the model runs", one_of(*hardware.DEVICES), "cpu")
    threads = Setting("Threads for each worker; by default spark.task.cpus", integer)
    numPartitions = Setting("Repartition the table into this many tasks first", integer)
    modelShipping = Setting("Whether the model is sent to the executors", one_of(*SHIPPING), "auto")
    batchSize = Setting("The most rows decoded together; automatic unless set", integer, option="batch_size")
    kvCacheBytes = Setting("The KV cache's budget in each worker", integer, option="kv_cache_bytes")
    reuseBytes = Setting("Memory for image features and shared prefixes", integer, option="reuse_bytes")

    prompt = Setting("The prompt for rows that have none; {name} is filled from a column", string, option="prompt")
    systemPrompt = Setting("The chat's system message", string, option="system_prompt")
    promptFormat = Setting("Plain text (chat) or markup (raw)", one_of("auto", "chat", "raw"), "auto", "prompt_format")
    maxPromptChars = Setting("A longer prompt is refused untokenised", integer, option="max_prompt_chars")
    maxInputLength = Setting("A longer prompt, in tokens, is an error", integer, option="max_input_length")

    choices = Setting("The answer is one of these", strings, option="choices")
    choicesCol = Setting("An array column with each row's own choices", string)
    outputSchema = Setting("A JSON Schema, DDL string, StructType or Pydantic model", _schema, option="output_schema")
    outputRegex = Setting("The whole answer matches this", string, option="output_regex")
    questions = Setting("Names to prompts, each giving a column", plain_questions, option="questions")

    minOutputLength = Setting("New tokens before a stop token is allowed", integer, 0, "min_new_tokens")
    maxOutputLength = Setting("The most new tokens, a stop token included", integer, 200, "max_new_tokens")
    doSample = Setting("Sample, rather than take the best token", boolean, False, "do_sample")
    temperature = Setting("Divides the logits when sampling; 0 is greedy", number, 1.0, "temperature")
    topK = Setting("Sample from this many tokens; 0 or -1 for all", integer, 50, "top_k")
    topP = Setting("Sample from the likeliest tokens that reach this mass", number, 1.0, "top_p")
    randomSeed = Setting("Makes a row's sampled answer repeatable", integer, option="seed")
    repetitionPenalty = Setting("Above 1, discourages tokens already seen", number, 1.0, "repetition_penalty")
    noRepeatNgramSize = Setting("No n-gram of this size occurs twice", integer, 0, "no_repeat_ngram_size")
    ignoreTokenIds = Setting("Tokens that are never produced", integers, [], "ignore_token_ids")
    stopTokenIds = Setting("Tokens that end an answer, beside the model's own", integers, [], "stop_token_ids")
    stopStrings = Setting("The answer ends before the first of these", strings, [], "stop_strings")
    beamSize = Setting("Beams to search; 1 is no search", integer, 1, "num_beams")
    configProtoBytes = refused("it configures TensorFlow")
