"""Active tests: building our binary, running it and reading what it says."""
