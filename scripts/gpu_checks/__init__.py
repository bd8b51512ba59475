"""The rows of `make gpu-check`."""
