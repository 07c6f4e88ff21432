"""Finds the tests of the file that shardwatch asks for."""
