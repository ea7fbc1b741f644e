"""The kinds of evidence for a mapping, as terms of the Semantic Mapping Vocabulary that SSSOM uses."""

LEXICAL_MATCHING = "semapv:LexicalMatching"
MAPPING_CHAINING = "semapv:MappingChaining"
COMPOSITE_MATCHING = "semapv:CompositeMatching"
MANUAL_CURATION = "semapv:ManualMappingCuration"
ALIGNMENT_MODELS = {
    LEXICAL_MATCHING: "align-lexical",
    MAPPING_CHAINING: "align-chaining",
    COMPOSITE_MATCHING: "align-composite",
}
"""The `model` of the predictions that `align` stores for each kind, so that verdicts refit each alone."""


def get_justification(model: str | None) -> str:
    """Return the justification of a mapping that `model` predicted.

    >>> get_justification("align-lexical"), get_justification("bf2")
    ('semapv:LexicalMatching', 'semapv:CompositeMatching')
    """
    name = (model or "").partition("@")[0]
    return next((key for key, value in ALIGNMENT_MODELS.items() if value == name), COMPOSITE_MATCHING)
