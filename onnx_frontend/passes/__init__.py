"""One module for each pass. The first few work on one node as the graph is built."""
