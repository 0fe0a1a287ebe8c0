"""Captures that a job takes of itself, with no daemon: the same requests, armed from inside."""
