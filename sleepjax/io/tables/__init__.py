"""Text files, spreadsheets and DataFrames as tables of numbers and text."""
