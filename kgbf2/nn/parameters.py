"""The trainable parameters of bf2, with their optimizers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kgbf2.nn.bags import PaddedWordBags, WordBags
from kgbf2.nn.batches import RunLayout, find_relation_runs
from kgbf2.nn.config import Bf2Config
from kgbf2.nn.cuda_graphs import GraphedStep, NoiseSource, StepFunction
from kgbf2.nn.devices import get_fast_dtype
from kgbf2.nn.distributed import SINGLE_PROCESS, ProcessGroup
from kgbf2.nn.optimizers import DenseAdam, LazyRowAdam, RowAdagrad, UpdateFunction

_VECTOR_INIT_STD, _OPERATOR_INIT_STD = 0.1, 0.01


@dataclass(frozen=True)
class GraphSpec:
    """The sizes, special relations and text features of the graph that a model is trained on."""

    entity_count: int
    relation_count: int
    text_relations: Sequence[int] = ()
    co_occurrence_relation: int | None = None
    latent_relations: Sequence[int] = ()
    """The subset of `text_relations` that no training triple is labeled with."""
    bags: WordBags | None = None
    word_count: int = 0
    encodings: Tensor | None = None
    """[entity, k]: frozen sentence embeddings, whose learned projection is added to the entity vectors."""


class Parameters:
    """Entity vectors, word vectors, the encoder projection and relation operators, with d = `config.dim + 1`.

    The reciprocal of relation r is operator r + `graph_spec.relation_count`. The target vector of entity e is
    row e + `target_offset`, which is 0 if vectors are tied.
    """

    def __init__(
        self,
        graph_spec: GraphSpec,
        config: Bf2Config,
        generator: torch.Generator,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.graph_spec, self.config = graph_spec, config
        self.generator, self.process_group, self.device = generator, process_group, generator.device
        default_mode = "replayed" if self.device.type == "cuda" and process_group.size == 1 else "plain"
        self._step_mode = default_mode if config.steps == "auto" else config.steps
        self.fixed_shapes = self._step_mode != "plain"
        self._dropout_noise = NoiseSource(generator)
        self.matmul_dtype = get_fast_dtype(self.device) if config.half_precision else torch.float32
        self.target_offset = 0 if config.tied else graph_spec.entity_count
        self.operator_count = graph_spec.relation_count * (1 + config.reciprocal)
        self._operator_indices = torch.arange(self.operator_count, device=self.device)
        self.bags: WordBags | PaddedWordBags | None = graph_spec.bags and graph_spec.bags.to(self.device)
        if self.fixed_shapes and isinstance(self.bags, WordBags):
            self.bags = PaddedWordBags.from_bags(self.bags, graph_spec.word_count)
        encodings = graph_spec.encodings
        self.encodings = None if encodings is None else encodings.to(self.device).float()

        width = config.dim + 1
        vectors = self._sample_normal(_VECTOR_INIT_STD, graph_spec.entity_count + self.target_offset, width)
        vectors[:, -1] = 1
        operators = self._sample_normal(_OPERATOR_INIT_STD, self.operator_count, width, width)
        identity = torch.eye(width, device=self.device)
        operators += config.identity_start * identity
        operators[..., -1] = identity[-1]
        self._frozen_relation = graph_spec.co_occurrence_relation if config.fixed_text_operator else None
        if self._frozen_relation is not None:
            operators[self._frozen_relation :: graph_spec.relation_count] = identity

        use_adam = config.optimiser == "adam"
        self.vectors = (
            LazyRowAdam(vectors, config.learning_rate, fixed_shapes=self.fixed_shapes)
            if use_adam
            else RowAdagrad(vectors, config.learning_rate)
        )
        self.operators = (DenseAdam if use_adam else RowAdagrad)(operators, config.operator_learning_rate)
        self.words, self.projection = (
            RowAdagrad(self._sample_normal(_VECTOR_INIT_STD, row_count, width), config.learning_rate)
            for row_count in (graph_spec.word_count, 0 if encodings is None else encodings.shape[1])
        )

    def get_tables(self) -> dict[str, RowAdagrad | LazyRowAdam | DenseAdam]:
        """Return the parameter tables by their tensor keys in saved models. "own" is the entity table."""
        return {
            "own": self.vectors,
            "words": self.words,
            "projection": self.projection,
            "operators": self.operators,
        }

    def get_state(self) -> dict[str, Tensor]:
        """Return every tensor that training modifies, including optimizer state, without copying."""
        return {
            f"{table_name}.{tensor_name}": tensor
            for table_name, table in self.get_tables().items()
            for tensor_name, tensor in table.get_state().items()
        }

    def wrap_step(self, step: StepFunction, *extra_state: Tensor) -> StepFunction:
        """Return `step` as a CUDA graph if the execution mode is "replayed", else unchanged.

        `extra_state` are the tensors that `step` updates apart from those of `get_state`.
        """
        if self._step_mode != "replayed":
            return step
        return GraphedStep(step, [*self.get_state().values(), *extra_state], self._dropout_noise)

    def count_operator_slots(self, max_operators: int) -> int | None:
        """Return the padded size for up to `max_operators` operators, or None without fixed shapes."""
        return min(max_operators, self.operator_count) if self.fixed_shapes else None

    def sample_indices(self, high: int, count: int) -> Tensor:
        """Return `count` uniform integers in [0, `high`)."""
        return torch.randint(high, (count,), generator=self.generator, device=self.device)

    def read_vectors(self, rows: Tensor) -> Tensor:
        """Return the vectors [n, d] of `rows` [n], including text embeddings and without dropout."""
        vectors, entities = self.vectors.read_rows(rows), rows % self.graph_spec.entity_count
        return vectors if self.bags is None else self._add_text(vectors, self.bags[entities], entities)

    def gather_vectors(self, rows: Tensor) -> tuple[Tensor, UpdateFunction]:
        """Return the training vectors [n, d] of `rows` [n] and the function that applies their gradient."""
        vectors, update = self._gather_rows(self.vectors, rows)
        if self.bags is not None:
            vectors, update = self._gather_text(
                vectors, update, self.bags, rows % self.graph_spec.entity_count
            )

        def apply_gradient(gradient: Tensor) -> None:
            if self.config.l2_vectors:
                gradient.add_(vectors, alpha=self.config.l2_vectors)
            gradient.select(1, -1).zero_()  # The last coordinate is constant.
            update(gradient)

        return vectors, apply_gradient

    def gather_operators(
        self, sorted_relations: Tensor, max_operators: int | None = None
    ) -> tuple[Tensor, RunLayout, UpdateFunction]:
        """Return the operators [run, d, d] of `sorted_relations` [n], their layout and their update function.

        `max_operators` is an upper bound on the number of distinct relations, and defaults to n.
        """
        table, indices = self.operators, self._operator_indices
        layout: RunLayout = sorted_relations
        update: UpdateFunction
        if isinstance(table, DenseAdam):
            reduce_sum = self.process_group.reduce_sum
            operators, update = table.values, lambda gradient: table.apply_gradient(reduce_sum(gradient))
            if not self.fixed_shapes:
                layout = sorted_relations.bincount(minlength=self.operator_count).tolist()
        else:
            slot_count = self.count_operator_slots(max_operators or len(sorted_relations))
            indices, layout = find_relation_runs(sorted_relations, slot_count)
            operators, update = self._gather_rows(table, indices)

        def apply_gradient(gradient: Tensor) -> None:
            gradient = gradient.to(operators.dtype)
            if self.config.l2_operators:  # The last row is the translation, which is not regularized.
                gradient[:, :-1].add_(operators[:, :-1], alpha=self.config.l2_operators)
                if isinstance(layout, Tensor) and not isinstance(table, DenseAdam):
                    is_padding = self._operator_indices[: len(indices)] > layout[-1:]
                    gradient.masked_fill_(is_padding[:, None, None], 0)
            gradient.select(2, -1).zero_()  # The last column is constant.
            if self._frozen_relation is not None:
                is_frozen = indices % self.graph_spec.relation_count == self._frozen_relation
                gradient.masked_fill_(is_frozen[:, None, None], 0)
            update(gradient)

        return operators.to(self.matmul_dtype), layout, apply_gradient

    def _gather_rows(self, table: RowAdagrad | LazyRowAdam, rows: Tensor) -> tuple[Tensor, UpdateFunction]:
        if self.process_group.size == 1:
            return table.gather_rows(rows)

        def apply_gradient(gradient: Tensor) -> None:
            # Every rank applies the gradients of all ranks, which keeps the replicas identical.
            table.apply_gradient(*self.process_group.gather_row_gradients(rows, gradient))

        return table.read_rows(rows), apply_gradient

    def _gather_text(
        self,
        entity_vectors: Tensor,
        update_entities: UpdateFunction,
        bags: WordBags | PaddedWordBags,
        entities: Tensor,
    ) -> tuple[Tensor, UpdateFunction]:
        """Apply dropout to `entity_vectors` [n, d], add the text embeddings, and extend the update."""
        bags, process_group = bags[entities], self.process_group
        uniform = self._dropout_noise.sample(len(entity_vectors))
        keep_mask = ((uniform >= self.config.own_dropout) | bags.is_empty())[:, None]

        def apply_gradient(gradient: Tensor) -> None:
            words, word_gradient = bags.compute_word_gradients(gradient)
            self.words.apply_gradient(*process_group.gather_row_gradients(words, word_gradient))
            if self.encodings is not None:
                all_rows = torch.arange(self.encodings.shape[1], device=self.device)
                projection_gradient = process_group.reduce_sum(self.encodings[entities].T @ gradient)
                self.projection.apply_gradient(all_rows, projection_gradient)
            update_entities(gradient.mul_(keep_mask))

        return self._add_text(entity_vectors.mul_(keep_mask), bags, entities), apply_gradient

    def _add_text(self, entity_vectors: Tensor, bags: WordBags | PaddedWordBags, entities: Tensor) -> Tensor:
        encodings = None if self.encodings is None else self.encodings[entities]
        return add_text_embeddings(entity_vectors, bags, self.words.values, encodings, self.projection.values)

    def _sample_normal(self, std: float, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device).mul_(std)


def add_text_embeddings(
    entity_vectors: Tensor,
    bags: WordBags | PaddedWordBags,
    word_vectors: Tensor,
    encodings: Tensor | None,
    projection: Tensor,
) -> Tensor:
    """Return `entity_vectors` [n, d] + the embedded `bags` + `encodings` [n, k] @ `projection` [k, d].

    The last coordinate of the result is 1.
    """
    vectors = bags.embed(word_vectors).add_(entity_vectors)
    if encodings is not None:
        vectors.addmm_(encodings, projection)
    vectors[:, -1] = 1
    return vectors
