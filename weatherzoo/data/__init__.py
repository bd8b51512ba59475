"""Reading ERA5 into one canonical form."""
