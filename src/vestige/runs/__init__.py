"""The folders that commands write to."""
