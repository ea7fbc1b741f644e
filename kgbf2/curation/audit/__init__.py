"""Audits that find likely errors among the existing facts and terms of the graph."""

FINDING_KINDS = ("implausible", "duplicate", "cycle", "disjoint", "redundant")
IMPLAUSIBLE, DUPLICATE, CYCLE, DISJOINT, REDUNDANT = FINDING_KINDS
