"""What follows a rollout: scores and pictures."""
