"""Tokenizers. Whatever its origin, each becomes the text of a tokenizer.json."""
