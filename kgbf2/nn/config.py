"""The hyperparameters of bf2 and of its training."""

from dataclasses import dataclass
from typing import Literal

EnergyName = Literal["cosine", "dot", "frobenius"]
EstimatorName = Literal["conditional", "pcd"]


@dataclass(frozen=True, kw_only=True)
class Bf2Config:
    """The field names are the names that `--set` accepts and that model cards store."""

    # Model.
    dim: int = 255
    """The embedding dimension. Vectors have `dim + 1` coordinates, of which the last is fixed at 1."""
    energy: EnergyName = "cosine"
    beta: float = 12.0
    """The inverse temperature: a triple's probability is proportional to exp(−β · energy)."""
    tied: bool = True
    """Use the same vector for an entity as source and as target."""
    reciprocal: bool = True
    """Learn a second operator for each relation, from target to source."""
    identity_start: bool = True
    """Initialize operators near the identity instead of near zero."""
    fixed_text_operator: bool = False
    """Freeze the co-occurrence operator at the identity."""
    loop_bias: bool = True
    """Add to a self-loop's score the log of the fraction of its relation's facts that are self-loops."""
    words: bool = True
    """Add the vectors of the words in an entity's names and description to its vector."""
    latent_relations: int = 0
    """The number of relations to discover among co-occurrences and unlabeled pairs."""
    rerank: bool = True
    """Fit a reranker, which rescores the top candidates from graph features and gives probabilities."""

    # Estimator.
    estimator: EstimatorName = "conditional"
    pool: int = 1024
    """The number of entities sampled as negatives for a softmax, or as proposals for a Gibbs step."""
    self_weight: float = 10.0
    """The weight of a query's anchor as a negative, relative to any other entity."""
    chains: int = 1024
    """PCD: the number of model samples in each training step."""
    gibbs_rounds: int = 1
    """PCD: the number of Gibbs sweeps each time that the chains advance."""
    sweep_every: int = 1
    """PCD: advance the chains once per this many steps. Each of those steps has separate chains."""
    restart: float = 0.0
    """PCD: the fraction of the chains that is reinitialized from the data before they advance."""
    blend: float = 0.0
    """PCD: the weight of the conditional likelihood, relative to the joint likelihood."""

    # Optimization.
    optimiser: Literal["adagrad", "adam"] = "adagrad"
    learning_rate: float = 0.1
    operator_learning_rate: float = 0.02
    batch_size: int = 1024
    run_length: int = 128
    """Shuffle the triples of a relation in groups of this size, so that a batch uses few operators."""
    epochs: int = 40
    patience: int = 3
    """Stop after this many consecutive validations without improvement. A run has about 20 validations."""
    l2_operators: float = 0.0
    l2_vectors: float = 0.0
    own_dropout: float = 0.4
    """The probability of dropping an entity's vector, leaving only its words, as for an unseen term."""
    text_weight: float = 0.5
    """κ: the weight of a text edge relative to a fact. It is selected on validation unless it is set."""
    text_share: float = 0.5
    """The maximum number of text edges sampled per epoch, as a fraction of the number of facts."""
    half_precision: bool = True
    """Use bfloat16 for large matrix products if the hardware supports it natively."""
    steps: Literal["auto", "plain", "fixed", "replayed"] = "auto"
    """The execution mode, which does not change what is computed. `plain` is eager. `fixed` pads tensors to
    fixed shapes, so that a GPU never synchronizes with the host. `replayed` runs `fixed` steps as CUDA
    graphs. `auto` is `replayed` for a single GPU process and `plain` otherwise."""


PAPER_CONFIG = Bf2Config(
    dim=100,
    beta=1.0,
    tied=False,
    reciprocal=False,
    identity_start=False,
    fixed_text_operator=True,
    loop_bias=False,
    words=False,
    rerank=False,
    estimator="pcd",
    pool=512,
    chains=1,
    gibbs_rounds=3,
    sweep_every=128,
    optimiser="adam",
    learning_rate=0.001,
    operator_learning_rate=0.001,
    batch_size=100,
    run_length=1,
    epochs=66,
    patience=4,
    l2_operators=0.01,
    own_dropout=0.0,
    text_weight=1.0,
    text_share=1.0,
    half_precision=False,
)
"""The WordNet configuration of Hyland, Karaletsos and Rätsch (2016)."""
