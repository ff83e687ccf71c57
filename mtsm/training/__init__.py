"""`mtsm.train`: a plan from the settings, the data and the run folder, and its execution."""
