"""The field's own terms: variables, tasks, grids, areas and times."""
