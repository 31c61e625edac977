"""What `abele plan` prints and draws."""
