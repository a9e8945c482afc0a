SCHEME = "hf:"
