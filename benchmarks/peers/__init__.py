"""The common work in each peer, as its own docs would write it. See `benchmarks.rivals`."""
