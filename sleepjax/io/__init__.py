"""Every reader: `load_dataset` (loading.py), `load_losses` (losses.py) and `sj.graphs.load` (graph_files.py).

All three take their table as a `Sheet` (sheet.py) from formats.py. For text, dialect.py finds the separator and the
header, and delimited.py has pyarrow parse the rows. Each has one record of options, which extends `TextOptions`, and
runs under `read_or_refuse` (files.py). What is ambiguous raises a `Refusal` that names the option for it.
"""
