"""Training: the settings, one update, pretraining and the loop."""
