"""Fair comparison of ways to organise agents."""
