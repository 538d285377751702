"""Every reader: `load_dataset` (loading.py), `load_losses` (losses.py) and `sj.graphs.load` (graph_files.py).

All three first read their table into a `Sheet` (sheet.py). For text, dialect.py finds the separator and the header, and
delimited.py has pyarrow parse the rows. What is ambiguous raises a `Refusal` (files.py) that names the option for it.
"""
