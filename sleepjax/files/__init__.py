"""The one reader of delimited text, shared by data sets, graph files and loss tables."""
