"""numba kernels on plain arrays. All are serial and release the GIL; Dask owns parallelism."""
