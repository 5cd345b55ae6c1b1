"""What the three commands share: parsing, the console, tables and the error boundary."""
