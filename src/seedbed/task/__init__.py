"""The contract between tasks and the code that trains, scores and shows them.

Neither side imports the other. `Task` and `TaskConfig` are all that a task must implement. The
protocols beside them are optional, and each one gives a task another feature of the commands.
"""

from seedbed.task import panels
from seedbed.task.assets import HasAssets
from seedbed.task.base import Task, TaskConfig
from seedbed.task.embedding import Embeds, TrainsOnEmbeddings
from seedbed.task.evaluation import ScoredSplit
from seedbed.task.labels import ChecksLabels
from seedbed.task.outputs import OutputRequest, PredictsByFrame, ReportsPredictions
from seedbed.task.panels import Panel
from seedbed.task.preview import (
    Outline,
    PreviewsPictures,
    PreviewsText,
    PreviewsWithoutLabels,
    Tile,
)
from seedbed.task.report import DrawSamples, ReportsResults, ReportsSamples
from seedbed.task.sampling import BoundModel, DrawsSamples, Sample, SampleRequest
from seedbed.task.suppression import SuppressesBoxes
from seedbed.task.tables import TableTask, TableTaskConfig
from seedbed.task.thresholds import HasThreshold
from seedbed.task.uncertainty import HasClassProbabilities, HasUncertainty
from seedbed.task.warm_start import WarmStart

__all__ = [
    "BoundModel",
    "ChecksLabels",
    "DrawSamples",
    "DrawsSamples",
    "Embeds",
    "HasAssets",
    "HasClassProbabilities",
    "HasThreshold",
    "HasUncertainty",
    "Outline",
    "OutputRequest",
    "Panel",
    "PredictsByFrame",
    "PreviewsPictures",
    "PreviewsText",
    "PreviewsWithoutLabels",
    "ReportsPredictions",
    "ReportsResults",
    "ReportsSamples",
    "Sample",
    "SampleRequest",
    "ScoredSplit",
    "SuppressesBoxes",
    "TableTask",
    "TableTaskConfig",
    "Task",
    "TaskConfig",
    "Tile",
    "TrainsOnEmbeddings",
    "WarmStart",
    "panels",
]
