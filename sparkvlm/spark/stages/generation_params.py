"""The Params that all annotators share."""

from __future__ import annotations

from typing import Any

from sparkvlm.core.options import Constraints, Loading, Prompting, Resources, Sampling
from sparkvlm.spark.shipping.shipment import Shipping
from sparkvlm.spark.stages.params import HasSettings, Setting, boolean, integer, refused, string, strings


def _one_column(value: Any) -> list[str]:
    if len(strings(value)) != 1:
        raise TypeError(f"An annotator reads exactly one column; got {value!r}.")
    return strings(value)


class GenerationParams(HasSettings, options=(Prompting, Sampling, Constraints, Resources, Loading, Shipping)):
    inputCols = Setting("The one annotation column to read", _one_column)
    outputCol = Setting("The DOCUMENT column to write", string)
    choicesCol = Setting("An array column with each row's own choices", string)
    lazyAnnotator = Setting("Whether LightPipeline skips this stage", boolean, False, stamp=None)
    numPartitions = Setting("Repartition the table into this many tasks first", integer, stamp=None)
    configProtoBytes = refused("it configures TensorFlow")
