"""Carries out `eval`: opens the data of a trained model, and scores each set."""

import dataclasses
from pathlib import Path

from seedbed.data.source import Source
from seedbed.data.splits import Splits
from seedbed.errors import InputError
from seedbed.experiment.config import Experiment
from seedbed.experiment.stored_config import refuse_masked_credentials
from seedbed.inference.evaluation import Evaluation, Evaluator, network_for
from seedbed.inference.label_sets import LabelSets
from seedbed.inference.predictor import Predictor
from seedbed.runs.corrupted import corrupted_scores
from seedbed.runs.extra_sets import ExtraSets, Folders
from seedbed.runs.few_shot import few_shot_scores
from seedbed.runs.ood import ood_scores
from seedbed.runs.sets import open_for_evaluation, sets_to_score, without_stored_limits
from seedbed.runs.soft_labels import scores_against_soft_labels
from seedbed.runs.sources import ModelSource
from seedbed.runs.thresholds import best_threshold, scores_of
from seedbed.scores import Scores
from seedbed.task import (
    HasClassProbabilities,
    HasUncertainty,
    TableTask,
)
from seedbed.task.thresholds import BEST_THRESHOLD


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Scores one set of weights. `data` and `split` are always the command's own flags."""

    source: ModelSource
    config: Experiment
    predictor: Predictor

    def evaluate(
        self,
        data: str | None,
        split: str | None,
        ood: Folders | None,
        soft_labels: str | Path | None,
        corrupted: str | Path | None,
        few_shot: Folders | None,
    ) -> list[Scores]:
        """Returns the results of the splits, of the corrupted sets and of each few-shot set."""
        task = self.predictor.task
        extra = ExtraSets(self.config, task, self.source.overrides, data, split)
        corrupted_sets = extra.corrupted(corrupted)
        few_shot_sets = extra.few_shot(few_shot, self.predictor.network.has_embedding)
        has_classes = self.source.has_head and task.labels
        if corrupted_sets and (isinstance(task, TableTask) or not has_classes):
            raise InputError(
                f"{self.source.path}: is no classifier of images, which --corrupted needs."
            )
        embedding = self.embedding_predictor() if few_shot_sets else None
        results = []
        wants_splits = self.config.data.sources or data or split or ood or soft_labels
        if wants_splits or not (corrupted_sets or few_shot_sets):
            results += self._split_scores(data, split, extra, ood, soft_labels)
        if corrupted_sets:
            results.append(corrupted_scores(corrupted_sets, task.labels, self._source_scores))
        if embedding:
            results += few_shot_scores(embedding, few_shot_sets, self.config.eval.few_shot)
        return results

    def evaluator(self, name: str | None, data: str | None) -> Evaluation:
        """Opens the split or set `name`, or else the first that `evaluate` scores."""
        config, splits = self.open_data(data, name)
        opened = self._evaluation(sets_to_score(config, name)[0], config, splits)
        if opened.has_threshold and opened.threshold is None:
            opened.threshold = best_threshold(lambda: self.validation(data, name, BEST_THRESHOLD))
        return opened

    def label_sets(self, coverage: float, data: str | None, split: str | None) -> LabelSets:
        """Fits the conformal sets of `--coverage` on the validation split."""
        task = self._probabilities_task("--coverage")
        validation = self.validation(data, split, "--coverage")
        # In a table, a new row that equals a trained one is an ordinary event and no leak.
        is_table = isinstance(self.predictor.task, TableTask)
        return LabelSets(task, coverage, validation, None if is_table else validation.is_trained)

    def open_data(self, data: str | None, split: str | None) -> tuple[Experiment, Splits]:
        """Returns the config and the splits of `data`, or else of the run's own data."""
        source = self.source
        source.refuse_without_a_head()
        if data is None:
            refuse_masked_credentials({"data": self.config.data.to_tree()})
        return open_for_evaluation(self.config, data, split, source.overrides, source.membership)

    def validation(self, data: str | None, split: str | None, flag: str) -> Evaluation:
        """Opens the validation split of `data`, or else the run's own. `flag` is what needs it."""
        if validation := self._to_fit_on("validation", data, split):
            return validation
        raise InputError(
            f"{flag} needs a validation split, which the model was not trained on. Give "
            "--data with one, or train with data.holdout=0.1."
        )

    def embedding_predictor(self) -> Predictor:
        """Returns a predictor that adds embeddings, or raises if the model has none."""
        if not self.predictor.network.has_embedding:
            raise InputError(
                f"{self.source.path}: has no embeddings. A single classifier of images or videos "
                "has them."
            )
        return self.predictor.with_embeddings()

    def uncertainty_task(self, flag: str) -> HasUncertainty:
        """Returns the task's config, or raises if it lacks the uncertainty that `flag` needs."""
        if not isinstance(self.config.task, HasUncertainty):
            raise InputError(f"{self.source.path}: is no classifier, which {flag} needs.")
        return self.config.task

    def _probabilities_task(self, flag: str) -> HasClassProbabilities:
        if not isinstance(self.config.task, HasClassProbabilities):
            raise InputError(f"{self.source.path}: is no classifier, which {flag} needs.")
        return self.config.task

    def _to_fit_on(self, name: str, data: str | None, split: str | None) -> Evaluation | None:
        config, splits = self.open_data(data, split)
        if name not in config.data.split_names and name != split:
            config, splits = self.open_data(None, None)  # `data` is what is to be scored.
        if name not in config.data.split_names:
            return None
        return self._evaluation(name, config.replace(eval=config.eval.replace(sets=None)), splits)

    def _evaluation(self, name: str, config: Experiment, splits: Splits) -> Evaluation:
        network = self.predictor.network
        task = self.source.task_for(self.config.task, splits[config.eval_set(name).split])
        if task != self.config.task:
            config = config.replace(task=task)
            network = network_for(config, network.layout)
        return Evaluation(Evaluator(name, config, splits, network), self.predictor)

    def _split_scores(
        self,
        data: str | None,
        split: str | None,
        extra: ExtraSets,
        ood: Folders | None,
        soft_labels: str | Path | None,
    ) -> list[Scores]:
        config, splits = self.open_data(data, split)
        sets = {x: self._evaluation(x, config, splits) for x in sets_to_score(config, split)}
        more = {name: self._label_set_scores(each) for name, each in sets.items()}
        for name, file in extra.soft_labels(soft_labels, list(sets)).items():
            task = self._probabilities_task("--soft-labels")
            more[name] |= scores_against_soft_labels(task, sets[name], file)
        if ood or config.eval.ood:
            self.uncertainty_task("--ood")  # Refuses before any of those sets is opened.
        if others := extra.ood(ood):
            found = ood_scores(
                self.uncertainty_task("--ood"),
                self.predictor,
                list(sets.values()),
                others,
                config.eval.ood_measures,
                lambda: self._to_fit_on("train", data, split),
            )
            more = {name: more[name] | each for name, each in zip(sets, found, strict=True)}
        scores = scores_of([*sets.values()], lambda: self.validation(data, split, BEST_THRESHOLD))
        return [each | more[name] for name, each in zip(sets, scores, strict=True)]

    def _source_scores(self, name: str, source: Source) -> Scores:
        """Scores any source as a split of the given name."""
        config = without_stored_limits(self.config, self.source.overrides)
        splits = Splits(config.data, purpose="evaluate", opened={name: source})
        opened = self._evaluation(name, config, splits)
        return opened.scores() | self._label_set_scores(opened)

    def _label_set_scores(self, split: Evaluation) -> Scores:
        return self.predictor.label_sets.scores(split) if self.predictor.label_sets else {}
