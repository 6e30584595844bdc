"""What an agent believes, and what that added to the fixed rules: as a record, in words and as tables."""
