"""What runs cells inside a guest, where this folder is the package `_ramet`."""
