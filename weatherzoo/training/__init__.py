"""Training: configs, samples, losses and the loop."""
