"""The stacks that go through a framework."""

STACKS = []
