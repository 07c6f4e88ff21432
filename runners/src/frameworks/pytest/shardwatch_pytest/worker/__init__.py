"""A pytest session that runs tests as shardwatch asks for them."""
