"""Fits the way that a task decodes images to the training split."""

import logging

from seedbed.data import Source
from seedbed.data.image_decoding import ImageDecoding
from seedbed.data.pixel_survey import check_decoding, fitted_decoding, survey_images
from seedbed.task.base import TaskConfig

logger = logging.getLogger(__name__)


def with_decoding_for(
    task: TaskConfig, train: Source, continued: TaskConfig | None = None, warns: bool = True
) -> TaskConfig:
    """Fills in the task's `ImageDecoding`, and warns if the result does not suit the images.

    Weights that are `continued` have been trained on one scale, so nothing is learned anew.
    """
    own = task.image_decoding
    if own is None or task.decoding_field is None:
        return task
    summaries = survey_images(train)
    if continued is None:
        found = fitted_decoding(own, summaries)
        for name, value in found.items():
            text = "[{:g},{:g}]".format(*value) if isinstance(value, tuple) else value
            logger.info("From the training images: %s.%s=%s", own.key, name, text)
    else:
        earlier = continued.image_decoding or ImageDecoding()
        unset = [name for name in ImageDecoding.model_fields if getattr(own, name) is None]
        found = {name: value for name in unset if (value := getattr(earlier, name)) is not None}
    if found:
        task = task.replace(**{task.decoding_field: own.replace(**found)})
    if warns:
        check_decoding(task.image_decoding, train, summaries)
    return task
