"""What crosses the wire or is stored: envelopes, the graph codec and their versions."""
