"""Word and document vectors: PDC and HDC (Sun et al. 2015), CBOW, skip-gram and PV-DBOW."""
