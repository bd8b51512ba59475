"""From netCDF, Zarr and GRIB to labelled pieces of one variable each."""
