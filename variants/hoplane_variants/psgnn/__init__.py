"""PSGNN (Ma, Ma, Erfani and Bailey): edges and weights are pruned and sprouted in training."""
