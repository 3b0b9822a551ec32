"""The PT2E quantizer: observe a graph, round its weights, and encode every tensor."""
