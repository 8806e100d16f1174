"""Turning what users bring (arrays, files and folders) into streams of records.

It starts at `folders.open_sources`. Nothing here needs the compiled core. To add a file format, see
`readers`.
"""
