"""Where variables lie, in memory or on disk, and how they move."""
