"""The problems that learners play: losses, availability and feedback graphs, and abstention on data."""
