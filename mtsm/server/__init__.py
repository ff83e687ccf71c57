"""`mtsm serve`: the captioner behind the protocols of TF Serving, OpenAI and Ollama."""
