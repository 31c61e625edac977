"""Training as users meet it. Once the cache is warm, only exporting imports the compiler."""
