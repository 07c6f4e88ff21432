"""Plugins that follow a pytest session, and that change nothing in a healthy one."""
