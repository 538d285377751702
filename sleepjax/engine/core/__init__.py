"""One run, as pure traced code."""
