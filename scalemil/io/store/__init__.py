"""The zarr store. docs/store-format.md specifies it."""
