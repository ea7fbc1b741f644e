"""bf2 as a PyKEEN model, and PyKEEN's models as kgbf2 model families.

Importing this package registers its interaction, model, training loop and dataset with PyKEEN's resolvers.
"""

from pykeen.datasets import dataset_resolver
from pykeen.models import model_resolver
from pykeen.nn.modules import interaction_resolver
from pykeen.training import training_loop_resolver

from kgbf2_pykeen.conversion import Converted, to_pykeen
from kgbf2_pykeen.dataset import WorkspaceDataset, WorkspaceTriples
from kgbf2_pykeen.interaction import BF2Interaction
from kgbf2_pykeen.loop import PCDTrainingLoop
from kgbf2_pykeen.model import BF2

__all__ = [
    "BF2",
    "BF2Interaction",
    "Converted",
    "PCDTrainingLoop",
    "WorkspaceDataset",
    "WorkspaceTriples",
    "to_pykeen",
]

# PyKEEN has entry points only for datasets, and loads those before its own import has finished.
interaction_resolver.register(BF2Interaction, raise_on_conflict=False)  # "bf2"
model_resolver.register(BF2, raise_on_conflict=False)  # "bf2"
training_loop_resolver.register(PCDTrainingLoop, raise_on_conflict=False)  # "pcd"
dataset_resolver.register(WorkspaceDataset, raise_on_conflict=False)  # "workspace"
