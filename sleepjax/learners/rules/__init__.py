"""Index, update and sampling rules that several learners share."""
