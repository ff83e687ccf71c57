"""Image files to pixels inside the graph, as `mtsm.images` reads them outside it."""
