"""Read any table into typed columns, encode them, and sample streams of them."""
