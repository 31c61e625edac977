"""What the commands print and draw: forecasts, completions, IPU profiles and graphs."""
