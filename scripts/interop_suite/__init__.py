"""Runs the hub against other projects' real software. The entry point is scripts/interop."""
