"""Fields that are computed from others: derived fields, sums, sunlight, masks and new grids."""
