"""The part of the front end that handles IR. A run that the cache can answer never imports it."""
