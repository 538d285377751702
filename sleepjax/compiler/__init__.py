"""The passes that make many runs fast side by side, and the compiling and caching of programs."""
