"""One module for each format's stream. Each rebuilds the whole response, which the format then reads as any other."""
