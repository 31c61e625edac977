"""The basics that all other folders use: errors, element types, sizes and files."""
