"""Discovery: the phrases that the corpora use and the graph lacks, as new terms and new synonyms."""
