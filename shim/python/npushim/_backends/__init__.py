"""One module for each profiler. Importing them imports no framework."""
