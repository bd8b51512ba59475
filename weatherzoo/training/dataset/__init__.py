"""From frames of data to samples and their statistics."""
