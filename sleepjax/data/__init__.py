"""Labelled data sets: the `Dataset` record, and `load_dataset` for files, frames and names."""
