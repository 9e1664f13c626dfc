"""Tokenizers, chat templates, and where generating stops."""
