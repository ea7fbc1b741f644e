"""Compare models on a shared split, and backtest a model against a later ontology release."""
