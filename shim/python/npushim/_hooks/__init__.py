"""Where the shim attaches to a job. Importing these imports no framework."""
