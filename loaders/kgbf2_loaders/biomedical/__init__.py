"""Loaders for the UMLS, SemMedDB and SemRep."""

from kgbf2_loaders.biomedical.semantic_network import SEMANTIC_NETWORK
from kgbf2_loaders.biomedical.semmeddb import SEMMEDDB
from kgbf2_loaders.biomedical.semrep import SEMREP
from kgbf2_loaders.biomedical.umls import UMLS

LOADERS = (UMLS, SEMANTIC_NETWORK, SEMMEDDB, SEMREP)
