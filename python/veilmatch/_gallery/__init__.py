"""The API of a gallery, which takes labelled rows to the core."""
