"""Maximum-likelihood fitting of a model's tables."""
