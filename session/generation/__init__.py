"""Generating text: a decoder's programs and cache, batching, and sampling."""
