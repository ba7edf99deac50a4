"""The one way to start a program, write a file and take a lock."""
