"""What follows a rollout: scores, spectra, climatologies and cyclone tracks."""
