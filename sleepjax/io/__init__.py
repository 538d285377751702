"""Every reader: tables, data sets, loss tables and graph files."""
