"""The one training loop."""

import math
import time
from functools import partial

import numpy as np
import torch

from dglsess.data.dataset import Dataset
from dglsess.data.sessions import Samples
from dglsess.errors import DglsessError
from dglsess.evaluation.metrics import compute_accuracy, compute_metrics
from dglsess.evaluation.ranks import rank_labels
from dglsess.models.neural import NeuralConfig, NeuralModel
from dglsess.models.state import get_model_state, set_model_state
from dglsess.progress import Progress
from dglsess.ranking.pipeline import Pipeline
from dglsess.training.checkpoint import Checkpoint, CheckpointFile, TrainerState
from dglsess.training.content_vectors import add_content_vectors
from dglsess.training.distributed import ProcessGroup
from dglsess.training.early_stopping import compute_validation_score, find_best_epoch, should_stop_early
from dglsess.training.fit_rescorer import MAX_SCORE_COUNT, fit_rescorers
from dglsess.training.optimizer import Optimizer, compute_rate_factor
from dglsess.training.sampler import Sampler, build_training_prefixes, choose_batch_size, choose_epoch_count
from dglsess.training.stages import Stage

MAX_UPDATE_EPOCHS = 4  # in every stage but the first of a new model
DEFAULT_UPDATE_EPOCHS = 2  # under `--from`
# Validation samples for the learning curve, for selecting an epoch or a variant, and for the reported metrics.
MAX_CURVE_SAMPLES, MAX_SELECTION_SAMPLES, MAX_VALID_SAMPLES = 2000, 20_000, 200_000
LOWER_RATES = "Lower the rates, for example with --set learning_rate=0.001."


class Trainer:
    """Trains a pipeline in stages. All randomness follows from `seed` and `state`, so a resumed training is exact.

    Args:
        pipeline: A new pipeline, or a copy of the one to update.
        dataset: In the pipeline's item indices. The pipeline has not been trained on its validation period.
        seed: The seed of every random draw.
        checkpoint_file: Where to save checkpoints.
        group: The processes that train together.
        progress: Receives each task's label, completed count and total.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        dataset: Dataset,
        seed: int,
        checkpoint_file: CheckpointFile,
        group: ProcessGroup,
        progress: Progress,
    ) -> None:
        self.pipeline, self.model, self.dataset, self.seed = pipeline, pipeline.model, dataset, seed
        self.checkpoint_file, self.group, self.progress = checkpoint_file, group, progress
        self.state = TrainerState()
        self.is_update = bool(self.model.item_count)
        self._resumed_optimizer: dict[str, np.ndarray] | None = None
        self._start_time = time.perf_counter()

    @property
    def elapsed_seconds(self) -> float:
        """The training time, including that before a resumed checkpoint."""
        return time.perf_counter() - self._start_time

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Make `fit_stages` continue from `checkpoint`."""
        self.state, self._resumed_optimizer = checkpoint.state, checkpoint.optimizer_arrays
        self._start_time -= checkpoint.state.elapsed_seconds
        item_ids = self.dataset.items[: len(checkpoint.pipeline_arrays["popularity"])]
        self.pipeline.set_state(checkpoint.pipeline_arrays, checkpoint.pipeline_manifest, item_ids)

    def fit_stages(self, stages: list[Stage]) -> None:
        """Train on `stages`, and validate at the end of the training period.

        Raises:
            DglsessError: The loss or a weight is not finite, or another process has stopped.
        """
        state, valid_start = self.state, self.dataset.ends["train"]
        for stage in stages[state.stage_index :]:
            if self._resumed_optimizer is None:  # every checkpoint is from after this part of its stage
                if stage.since == valid_start:
                    self._run_validation()
                # An update is meant to be quick, so it fits the rescorers once.
                self.prepare_stage(stage, fits_rescorers=not self.is_update or stage is stages[-1])
            if isinstance(self.model, NeuralModel):
                self.fit_network(self.model, stage)
            state.stage_index, state.epoch, self._resumed_optimizer = state.stage_index + 1, 0, None
        if stages[-1].stop == valid_start:
            self._run_validation()
        self.model.eval()

    def prepare_stage(self, stage: Stage, fits_rescorers: bool) -> None:
        """Count the sessions of `stage`. If `fits_rescorers`, first fit the rescorers on them."""
        rng, sessions = self._seed_generators(), self.dataset.sessions
        # Counts that include a sample contain its label, so a rescorer fitted on them would rely on that leak.
        if fits_rescorers and self.model.item_count and isinstance(self.model, NeuralModel):
            holdout = self.dataset.all_samples.select_range(stage.since, stage.stop)
            fit_rescorers(self.pipeline, sessions, holdout, rng, self.progress)
        old_item_count = self.model.item_count
        item_count = max(old_item_count, self.dataset.count_items_before(stage.stop))
        history = sessions.select_range(0, stage.stop)
        self.pipeline.update_counts(history, stage.since, self.dataset.items[:item_count], stage.backfill_stop)
        if (view := self.pipeline.catalog_view) and "similar" in self.pipeline.generators:
            add_content_vectors(self.model, view, old_item_count)
        for key, array in get_model_state(self.model).items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise DglsessError(f"The model's array {key!r} has NaN after counting. Check its `count` method.")

    def fit_network(self, model: NeuralModel, stage: Stage) -> None:
        """Train `model` on `stage` for the remaining epochs. Only a new model's first stage stops early."""
        config, state = model.config, self.state
        is_initial = not self.is_update and state.stage_index == 0
        batch_size, epoch_count = self._choose_schedule(config, is_initial)
        sampler = Sampler(self.dataset.all_samples, stage, batch_size, self.group.size)
        optimizer = Optimizer(model, batch_size, is_update=not is_initial)
        optimizer.set_state(self._resumed_optimizer or {})

        while sampler.step_count and state.epoch < epoch_count:
            self._fit_epoch(model, optimizer, sampler, stage.name, epoch_count)
            self._validate_weights(model)
            if is_initial:
                self._record_epoch(model, state.loss_sum / sampler.step_count)
            state.epoch, state.step, state.loss_sum = state.epoch + 1, 0, 0.0
            if is_initial and should_stop_early(config, state.history):
                break

        if state.best_weights:
            set_model_state(model, state.best_weights)
            state.best_weights = {}
        state.epoch_count = state.epoch_count or find_best_epoch(config, state.history) or state.epoch
        self.progress(stage.name, state.epoch * sampler.sample_count, state.epoch * sampler.sample_count)

    def _choose_schedule(self, config: NeuralConfig, is_initial: bool) -> tuple[int, int]:
        """Return the batch size and the maximum number of epochs."""
        sample_count = len(self.dataset.samples("train"))
        epoch_count = choose_epoch_count(config, sample_count)
        if self.is_update:
            sample_count = max(sample_count, int(self.model.popularity.sum()))
            epoch_count = config.epochs or DEFAULT_UPDATE_EPOCHS
        if not is_initial:
            epoch_count = min(self.state.epoch_count or epoch_count, MAX_UPDATE_EPOCHS)
        return choose_batch_size(config, sample_count), epoch_count

    def _fit_epoch(
        self, model: NeuralModel, optimizer: Optimizer, sampler: Sampler, task: str, epoch_count: int
    ) -> None:
        state = self.state
        sampler.shuffle_epoch(self._seed_generators(state.epoch))
        model.train()
        while state.step < sampler.step_count:
            start_time, stage_step = time.perf_counter(), state.epoch * sampler.step_count + state.step
            fraction = (stage_step + 0.5) / (epoch_count * sampler.step_count)
            rate_factor = compute_rate_factor(model.config.schedule, state.epoch, fraction, optimizer.is_update)
            batch = sampler.get_batch(state.step)
            state.loss_sum += self._fit_batch(model, optimizer, batch, rate_factor)
            state.step += 1
            state.sample_count += len(batch)
            state.step_seconds += time.perf_counter() - start_time
            self.progress(task, sampler.count_samples_before(stage_step + 1), epoch_count * sampler.sample_count)
            if self.group.is_writer and self.checkpoint_file.is_due:
                self._save_checkpoint(optimizer)

    def _fit_batch(self, model: NeuralModel, optimizer: Optimizer, batch: Samples, rate_factor: float) -> float:
        state, group = self.state, self.group
        rng = self._seed_generators(state.epoch, state.step, group.rank)
        shard = batch[group.rank :: group.size]
        prefixes = build_training_prefixes(model, self.dataset.sessions, shard, rng)
        loss = model.loss(prefixes, shard.label, rng) * (len(shard) / len(batch))
        loss.backward()
        total_loss = group.sum_gradients(optimizer.dense_parameters, optimizer.sparse_parameters, loss.item())
        if not math.isfinite(total_loss):
            raise DglsessError(
                f"The loss became {total_loss} in epoch {state.epoch + 1}, step {state.step + 1}. {LOWER_RATES}"
            )
        optimizer.apply_gradients(rate_factor)
        return total_loss

    def _validate_weights(self, model: NeuralModel) -> None:
        """The loss does not cover the last step, or weights that no later batch reads."""
        for name, parameter in model.named_parameters():
            if not parameter.isfinite().all():
                raise DglsessError(
                    f"The weight {name!r} is not finite after epoch {self.state.epoch + 1}. {LOWER_RATES}"
                )

    def _record_epoch(self, model: NeuralModel, loss: float) -> None:
        state = self.state
        samples = self._select_valid_samples(MAX_SELECTION_SAMPLES if model.config.patience else MAX_CURVE_SAMPLES)
        metrics = self._evaluate_samples(samples) if len(samples) else {}
        state.history.append({"epoch": state.epoch + 1, "loss": loss, **metrics, "seconds": self.elapsed_seconds})
        if find_best_epoch(model.config, state.history) == len(state.history):
            state.best_weights = {key: array.copy() for key, array in get_model_state(model).items()}

    def _run_validation(self) -> None:
        if not len(samples := self._select_valid_samples(MAX_VALID_SAMPLES)):
            return
        self.model.select_variant(partial(self._score_variant, self._select_valid_samples(MAX_SELECTION_SAMPLES)))
        if self.group.is_writer:
            sessions = self.dataset.sessions
            ranking = rank_labels(self.pipeline, sessions, samples, progress=self.progress, task="validate")
            self.state.valid_metrics, self.state.valid_ranking = compute_metrics(ranking, [5, 20]), ranking.to_arrays()

    def _score_variant(self, samples: Samples) -> float:
        return compute_validation_score(self._evaluate_samples(samples))

    def _evaluate_samples(self, samples: Samples) -> dict[str, float]:
        """Every process gets the writer's metrics, so that all of them make the same decisions."""
        rank = rank_labels(self.pipeline, self.dataset.sessions, samples).rank
        return self.group.broadcast_object(compute_accuracy(rank, [20]))

    def _select_valid_samples(self, max_count: int) -> Samples:
        return self.dataset.samples("valid").subsample_evenly(min(max_count, MAX_SCORE_COUNT // self.model.item_count))

    def _save_checkpoint(self, optimizer: Optimizer) -> None:
        self.state.elapsed_seconds = self.elapsed_seconds
        pipeline = self.pipeline
        checkpoint = Checkpoint(self.state, pipeline.to_manifest(), pipeline.get_state(), optimizer.get_state())
        self.checkpoint_file.write_checkpoint(checkpoint)

    def _seed_generators(self, *indices: int) -> np.random.Generator:
        """Seed torch and return a NumPy generator, both for the current stage and `indices`."""
        rng = np.random.default_rng([self.seed, self.state.stage_index, len(indices), *indices])
        seed = int(rng.integers(2**62))
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
        return rng
