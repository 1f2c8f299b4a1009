"""What families share on a device: the cache pool, graphs, streams, linears and attention."""
