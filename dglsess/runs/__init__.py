"""A trained pipeline on disk, and the record of what it was trained on."""
