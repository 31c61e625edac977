"""What the compiler and the runtime both need: errors, element types and files."""
