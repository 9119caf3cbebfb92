"""What Grid'5000 adds to OAR."""
