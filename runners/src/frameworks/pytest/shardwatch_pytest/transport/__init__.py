"""How a process reaches shardwatch. Nothing here is a pytest hook."""
