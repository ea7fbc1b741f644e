"""Export of the accepted changes as a patch to one ontology: KGCL, ROBOT template, OWL, SSSOM or CSV."""
