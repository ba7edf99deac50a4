"""Pure rules: evidence in, findings out. No I/O and no clock."""
