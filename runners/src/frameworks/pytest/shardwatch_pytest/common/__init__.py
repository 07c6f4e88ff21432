"""What the worker, the controller and the tools all need."""
