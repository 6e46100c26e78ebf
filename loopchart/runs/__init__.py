"""Stored runs: finding, starting, following, commanding and recovering them.

Nothing here prints or asks. The command line is a client.
"""
