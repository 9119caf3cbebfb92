"""Text that people write and read: values, expressions, placeholders, quantities, units, tables and dates."""
