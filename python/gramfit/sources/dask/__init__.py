"""Dask collections as a Source. Its modules need the dask extra."""
