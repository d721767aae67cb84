"""The Params that Spark NLP's image annotators share."""

from __future__ import annotations

from sparkvlm.spark.stages.params import HasSettings, Setting, boolean, integer, number, numbers, refused


class ImageParams(HasSettings):
    # These have no defaults, so that the checkpoint's values hold until one is set.
    doResize = Setting("Whether to resize", boolean, image_key="do_resize")
    size = Setting("The edge to resize to", integer, image_key="size")
    resample = Setting("Pillow's number for the resizing filter", integer, image_key="resample")
    doRescale = Setting("Whether to multiply by rescaleFactor", boolean, image_key="do_rescale")
    rescaleFactor = Setting("From bytes to the unit range", number, image_key="rescale_factor")
    doNormalize = Setting("Whether to apply imageMean and imageStd", boolean, image_key="do_normalize")
    imageMean = Setting("Subtracted from red, green and blue", numbers, image_key="image_mean")
    imageStd = Setting("Divides red, green and blue", numbers, image_key="image_std")

    featureExtractorType = refused("the checkpoint decides it")
    contradictionIdParam = refused("it belongs to models of entailment")
    entailmentIdParam = refused("it belongs to models of entailment")
