"""`weatherzoo fetch`: download ERA5 from Zarr stores, and today's states from forecast centres."""
